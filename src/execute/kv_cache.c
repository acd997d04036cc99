/* kv_cache.c: kernels take their positions from their boxes, so none knows of the cache. */
#include "execute/kv_cache.h"

enum { KEYS = 1, VALUES = 2 }; /* among an attention's inputs */

static int64_t stored_bytes(const struct value *value)
{
    return round_up(shape_count(&value->shape) * dtype_size(value->dtype), 256);
}

struct kv_cache kv_cache_plan(struct arena *arena, const struct graph *graph)
{
    struct kv_cache cache = {.offsets = NEW_ARRAY(arena, int64_t, graph->values.count)};

    EACH (node, graph->nodes)
        if (node->op->kernel == KERNEL_ATTENTION) {
            cache.offsets[node->out[0]->id] = cache.bytes;
            cache.bytes += stored_bytes(node->in[KEYS]) + stored_bytes(node->in[VALUES]);
        }
    return cache;
}

static void shift_positions(struct tensor *t, int64_t first)
{
    for (int d = 0; d < t->box.ndims; d++)
        if (t->shape->kind[d] == EXTENT_POSITIONS) {
            t->box.at[d].begin += first;
            t->box.at[d].end += first;
            assert(t->box.at[d].end <= t->shape->dim[d]);
        }
}

/* `fresh` is [1, positions, width], and becomes all positions so far. */
static void append(const struct backend *backend, const struct call *call, struct tensor *fresh,
                   char *stored)
{
    struct call copy = {call->node, {*fresh}, {*fresh}, .batch = call->batch};

    copy.out[0].data = stored + fresh->box.at[1].begin * fresh->pitch * dtype_size(fresh->dtype);
    backend->kernels[KERNEL_COPY](backend, &copy);
    fresh->data = stored;
    fresh->box.at[1].begin = 0;
}

void kv_cache_apply(const struct kv_cache *cache, const struct backend *backend, struct call *call)
{
    const struct node *node = call->node;

    for (int i = 0; i < node->ninputs; i++)
        shift_positions(&call->in[i], call->batch->first_position);
    for (int i = 0; i < node->noutputs; i++)
        shift_positions(&call->out[i], call->batch->first_position);
    if (node->op->kernel != KERNEL_ATTENTION)
        return;

    char *keys = cache->memory + cache->offsets[node->out[0]->id];
    append(backend, call, &call->in[KEYS], keys);
    append(backend, call, &call->in[VALUES], keys + stored_bytes(node->in[KEYS]));
}
