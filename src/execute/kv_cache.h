/* kv_cache.h: lets a run of the graph cover only a text's newest positions, by keeping the ops'
 * cached inputs, such as attention's keys and values, from earlier runs. It serves one sample, on
 * one rank, and gives the whole text's result only if positions_may_be_cached. */
#ifndef APT_EXECUTE_KV_CACHE_H
#define APT_EXECUTE_KV_CACHE_H

#include "backend/backend.h"

struct kv_cache {
    int64_t bytes;
    int64_t *offsets; /* by the id of a node's first output: its cached inputs, one after another */
    char *memory;     /* the caller reserves it; NULL if there is no cache */
};

struct kv_cache kv_cache_plan(struct arena *arena, const struct graph *graph);

/* Moves the call to the batch's first position. Stores its cached inputs, and has it read all
 * their positions that are stored. */
void kv_cache_apply(const struct kv_cache *cache, const struct backend *backend, struct call *call);

#endif
