/* kv_cache.h: lets a run of the graph cover only the newest positions of several texts, by keeping
 * the ops' cached inputs, such as attention's keys and values, and their recurrent states from
 * earlier runs. The run has one sample, on one rank, with each text's positions after the last
 * one's. It gives the whole texts' results only if positions_may_be_cached. Under a window, only
 * that and a quarter more is kept. */
#ifndef APT_EXECUTE_KV_CACHE_H
#define APT_EXECUTE_KV_CACHE_H

#include "backend/backend.h"

/* One text's part of a run. Its earlier positions are in the cache. */
struct segment {
    int text;
    struct range positions;
};

typedef LIST(struct segment) segment_list;

struct kv_cache {
    int64_t bytes, text_bytes;
    int64_t
        *offsets; /* by the id of a node's first output: its cached inputs, and then its state */
    char *memory; /* the caller reserves it; NULL if there is no cache */
    segment_list segments; /* the caller sets them for each run */
};

struct kv_cache kv_cache_plan(struct arena *arena, const struct graph *graph, int texts);

/* Runs a node for which runs_from_cache holds, on each segment in turn. Of its outputs, only those
 * with the positions for their dimension 1 are of use afterwards. */
void kv_cache_run(const struct kv_cache *cache, const struct backend *backend,
                  const struct call *call);

#endif
