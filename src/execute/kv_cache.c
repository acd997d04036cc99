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

struct kv_cache kv_cache_plan(struct arena *arena, const struct graph *graph, int texts)
{
    struct kv_cache cache = {.offsets = NEW_ARRAY(arena, int64_t, graph->values.count)};

    EACH (node, graph->nodes) {
        if (node->op->cached_inputs)
            cache.offsets[node->out[0]->id] = cache.text_bytes;
        EACH_INPUT (i, node)
            cache.text_bytes += is_cached(node, i) ? stored_bytes(node->in[i]) : 0;
    }
    cache.bytes = texts * cache.text_bytes;
    return cache;
}

/* The segment starts at index `first` of the run. */
static void narrow_to(struct tensor *t, struct segment segment, int64_t first)
{
    if (t->shape->kind[1] == EXTENT_POSITIONS)
        t->data = (char *)t->data + tensor_bytes(t) / tensor_dim(t, 1) * first;
    for (int d = 0; d < t->box.ndims; d++)
        if (t->shape->kind[d] == EXTENT_POSITIONS) {
            t->box.at[d] = segment.positions;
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

void kv_cache_run(const struct kv_cache *cache, const struct backend *backend,
                  const struct call *call)
{
    const struct node *node = call->node;
    int64_t first = 0;

    EACH (segment, cache->segments) {
        int64_t offset = segment.text * cache->text_bytes + cache->offsets[node->out[0]->id];
        struct call part = *call;

        EACH_OPERAND (i, node)
            narrow_to(call_operand(&part, i), segment, first);
        EACH_INPUT (i, node)
            if (is_cached(node, i)) {
                append(backend, &part, i, cache->memory + offset);
                offset += stored_bytes(node->in[i]);
            }
        backend_run(backend, &part);
        first += range_size(segment.positions);
    }
}
