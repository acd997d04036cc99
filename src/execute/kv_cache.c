/* kv_cache.c: kernels take their positions from their boxes, so none knows of the cache. */
#include "execute/kv_cache.h"

#include "ops/ops.h"

static bool is_cached(const struct node *node, int input)
{
    return node->op->cached_inputs & OPERAND(input);
}

static int64_t stored_bytes(const struct value *value)
{
    return round_up(shape_count(&value->shape) * dtype_size(value->dtype), 256);
}

struct kv_cache kv_cache_plan(struct arena *arena, const struct graph *graph)
{
    struct kv_cache cache = {.offsets = NEW_ARRAY(arena, int64_t, graph->values.count)};

    EACH (node, graph->nodes) {
        if (node->op->cached_inputs)
            cache.offsets[node->out[0]->id] = cache.bytes;
        EACH_INPUT (i, node)
            cache.bytes += is_cached(node, i) ? stored_bytes(node->in[i]) : 0;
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

/* The input is [1, positions, ...], and becomes all positions so far. */
static void append(const struct backend *backend, struct call *call, int input, char *stored)
{
    struct tensor *fresh = &call->in[input];
    struct node node = as_cast((struct node){.layer = call->node->layer}, call->node->in[input]);
    struct call copy = {.node = &node, .in = {*fresh}, .out = {*fresh}, .batch = call->batch};

    assert(fresh->shape->kind[1] == EXTENT_POSITIONS && tensor_dim(fresh, 0) == 1);
    copy.out[0].data = stored + tensor_bytes(fresh) / tensor_dim(fresh, 1) * fresh->box.at[1].begin;
    backend_run(backend, &copy);
    fresh->data = stored;
    fresh->box.at[1].begin = 0;
}

void kv_cache_apply(const struct kv_cache *cache, const struct backend *backend, struct call *call)
{
    const struct node *node = call->node;
    int64_t offset = cache->offsets[node->out[0]->id];

    EACH_OPERAND (i, node)
        shift_positions(call_operand(call, i), call->batch->first_position);
    EACH_INPUT (i, node)
        if (is_cached(node, i)) {
            append(backend, call, i, cache->memory + offset);
            offset += stored_bytes(node->in[i]);
        }
}
