/* kv_cache.c: kernels take their positions from their boxes, so none knows of the cache. */
#include "execute/kv_cache.h"

#include "ops/ops.h"

static bool is_cached(const struct node *node, int input)
{
    return node->op->cached_inputs & OPERAND(input);
}

/* Which positions a node's cache holds. Under a window they move on a block at a time: the queries
 * of one block find the `earlier` positions before it, and the block itself. */
struct retention {
    int64_t block, earlier; /* the first divides the second */
};

static struct retention retention_of(const struct node *node)
{
    enum { BLOCKS_IN_A_WINDOW = 4 };
    struct box whole[MAX_INPUTS];
    int64_t all = node->out[0]->shape.dim[1];

    if (!node->op->cached_inputs)
        return (struct retention){all, 0};
    EACH_INPUT (i, node)
        whole[i] = box_whole(node->in[i]->shape.ndims, node->in[i]->shape.dim);

    int64_t window = (int64_t)node->op->keys(node, whole);
    int64_t block = ceil_div(window, BLOCKS_IN_A_WINDOW), earlier = round_up(window - 1, block);
    return block + earlier < all ? (struct retention){block, earlier} : (struct retention){all, 0};
}

static int64_t stored_bytes(const struct value *value, struct retention r)
{
    int64_t row_bytes = shape_count(&value->shape) / value->shape.dim[1] * dtype_size(value->dtype);

    return round_up((r.earlier + r.block) * row_bytes, 256);
}

struct kv_cache kv_cache_plan(struct arena *arena, const struct graph *graph, int texts)
{
    struct kv_cache cache = {.offsets = NEW_ARRAY(arena, int64_t, graph->values.count)};

    EACH (node, graph->nodes) {
        if (runs_from_cache(node->op))
            cache.offsets[node->out[0]->id] = cache.text_bytes;
        EACH_INPUT (i, node)
            cache.text_bytes +=
                is_cached(node, i) ? stored_bytes(node->in[i], retention_of(node)) : 0;
        if (node->op->state_floats)
            cache.text_bytes +=
                round_up(node->op->state_floats(node) * (int64_t)sizeof(float), 256);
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

/* Of an input, [1, positions, ...]: that many positions at `from`, to `to`. */
static void copy_positions(const struct backend *backend, const struct call *call, int input,
                           int64_t count, char *from, char *to)
{
    struct node node = as_cast((struct node){.layer = call->node->layer}, call->node->in[input]);
    struct tensor t = call->in[input];

    t.box.at[1] = (struct range){0, count};

    struct call copy = {.node = &node, .in = {t}, .out = {t}, .batch = call->batch};
    copy.in[0].data = from;
    copy.out[0].data = to;
    backend_run(backend, &copy);
}

/* The input lies within one block, and becomes all the positions that are kept. */
static void append(const struct backend *backend, struct call *call, int input, struct retention r,
                   char *stored)
{
    struct tensor *fresh = &call->in[input];
    struct range *positions = &fresh->box.at[1];
    int64_t row_bytes = tensor_bytes(fresh) / tensor_dim(fresh, 1);
    int64_t first_kept = MAX(positions->begin / r.block * r.block - r.earlier, 0);

    assert(fresh->shape->kind[1] == EXTENT_POSITIONS && tensor_dim(fresh, 0) == 1);
    if (first_kept > 0 && positions->begin % r.block == 0)
        for (int64_t t = 0; t < r.earlier; t += r.block)
            copy_positions(backend, call, input, r.block, stored + (t + r.block) * row_bytes,
                           stored + t * row_bytes);
    copy_positions(backend, call, input, range_size(*positions), fresh->data,
                   stored + (positions->begin - first_kept) * row_bytes);
    fresh->data = stored;
    positions->begin = first_kept;
}

/* The segment lies within one block, and starts at index `first` of the run. */
static void run_segment(const struct kv_cache *cache, const struct backend *backend,
                        struct call call, struct segment segment, int64_t first)
{
    const struct node *node = call.node;
    struct retention r = retention_of(node);
    int64_t offset = segment.text * cache->text_bytes + cache->offsets[node->out[0]->id];

    EACH_OPERAND (i, node)
        narrow_to(call_operand(&call, i), segment, first);
    EACH_INPUT (i, node)
        if (is_cached(node, i)) {
            append(backend, &call, i, r, cache->memory + offset);
            offset += stored_bytes(node->in[i], r);
        }
    if (node->op->state_floats)
        call.state = (float *)(cache->memory + offset);
    backend_run(backend, &call);
}

void kv_cache_run(const struct kv_cache *cache, const struct backend *backend,
                  const struct call *call)
{
    int64_t block = retention_of(call->node).block, first = 0;

    EACH (segment, cache->segments)
        for (int64_t t = segment.positions.begin, end; t < segment.positions.end; t = end) {
            end = MIN(segment.positions.end, round_up(t + 1, block));
            run_segment(cache, backend, *call, (struct segment){segment.text, {t, end}}, first);
            first += end - t;
        }
}
