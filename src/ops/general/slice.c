/* slice.c: slice and concat. */
#include "ops/general/slice.h"

#include "ops/general/broadcast.h"

static struct op_settings settings_at(struct arena *arena, int64_t axis, int64_t begin)
{
    struct slice_settings settings = {axis, begin};

    return (struct op_settings){arena_copy(arena, &settings, 1, sizeof settings), sizeof settings};
}

static void slice_grad(struct backward *b)
{
    gradient_labelled(b, 0, &op_concat, LABELLED(labelled_dy(b)));
}

static void concat_grad(struct backward *b)
{
    int64_t axis = SETTINGS(b->node, slice)->axis, begin = 0;

    EACH_INPUT (i, b->node) {
        struct node *node = gradient_labelled(b, i, &op_slice, LABELLED(labelled_dy(b)));

        if (node)
            node->settings = settings_at(b->graph->arena, axis, begin);
        begin += b->node->in[i]->shape.dim[axis];
    }
}

const struct op op_slice = {
    .name = "slice", .splits = "*", .keeps_partial = true, .grad = slice_grad, .is_exact = true};
const struct op op_concat = {
    .name = "concat", .splits = "*", .keeps_partial = true, .grad = concat_grad, .is_exact = true};

static struct entry entry_without(int ndims, int axis)
{
    struct entry entry = entry_in_order(ndims);

    entry.labels[axis] = NO_LABEL;
    return entry;
}

/* A negative one counts back from `extent`. */
static int key_index(const struct layer_builder *b, const char *name, int64_t extent,
                     int64_t *index)
{
    if (has_key(b, name))
        TRY(expr_int(b->scope, setting_find(b->keys, name), index, b->err));
    *index += *index < 0 ? extent : 0;
    return 0;
}

static int build_slice(struct layer_builder *b, struct value **result)
{
    struct value *x = b->in[0];
    struct shape shape = x->shape;
    int axis;

    TRY(need_tensor(b, 0));
    TRY(key_axis(b, x, &axis));

    int64_t extent = shape.dim[axis];
    struct range kept = {0, extent};
    TRY(key_index(b, "begin", extent, &kept.begin));
    TRY(key_index(b, "end", extent, &kept.end));
    if (kept.begin < 0 || kept.begin >= kept.end || kept.end > extent)
        return REFUSE(b,
                      "it takes %" PRId64 " to %" PRId64 " of axis %d, but %s is %s; begin must be "
                      "below end, and both from 0 to %" PRId64,
                      kept.begin, kept.end, axis, x->name, shape_format(&shape).text, extent);

    struct entry entry = entry_without(shape.ndims, axis);
    shape.dim[axis] = range_size(kept);
    b->settings = settings_at(b->graph->arena, axis, kept.begin);
    *result = apply_labelled(b, &op_slice, LABELLED({x, entry}), shape, entry);
    return 0;
}

const struct layer_kind layer_slice = {
    .name = "slice", .keys = "axis begin end", .build = build_slice};

/* The first with samples, or else the first. */
static const struct value *leading_input(const struct layer_builder *b)
{
    for (int i = 0; i < b->ninputs; i++)
        if (shape_has_samples(&b->in[i]->shape))
            return b->in[i];
    return b->in[0];
}

/* Repeats it for each sample, if the leader has them and it has none. */
static struct value *lined_up(struct layer_builder *b, struct value *x, const struct value *leader)
{
    int missing = leader->shape.ndims - x->shape.ndims;

    if (shape_has_samples(&x->shape) || !shape_has_samples(&leader->shape))
        return x;
    return missing == 1 || (missing == 0 && x->shape.dim[0] == 1)
               ? broadcast_to_samples(b, x, missing)
               : x;
}

/* Lengthens `whole` by the part. False if they differ in any other dimension. */
static bool join_shapes(struct shape *whole, struct shape part, int axis)
{
    int64_t length = part.dim[axis];

    part.dim[axis] = whole->dim[axis];
    if (!shape_equal(whole, &part))
        return false;
    whole->dim[axis] += length;
    for (int dim = 0; dim < part.ndims; dim++)
        if (part.kind[dim] != EXTENT_FIXED)
            whole->kind[dim] = part.kind[dim];
    return true;
}

static int build_concat(struct layer_builder *b, struct value **result)
{
    const struct value *leader = leading_input(b);
    struct labelled parts[MAX_INPUTS] = {0};
    struct shape shape = leader->shape;
    int axis;

    if (b->ninputs > MAX_INPUTS)
        return REFUSE(b, "it has %d inputs; join at most %d in one concat", b->ninputs, MAX_INPUTS);
    for (int i = 0; i < b->ninputs; i++)
        TRY(need_tensor(b, i));
    TRY(key_axis(b, leader, &axis));

    struct entry entry = entry_without(shape.ndims, axis);
    shape.dim[axis] = 0;
    for (int i = 0; i < b->ninputs; i++) {
        parts[i] = (struct labelled){lined_up(b, b->in[i], leader), entry};
        if (!join_shapes(&shape, parts[i].value->shape, axis))
            return REFUSE(b, "%s is %s and %s is %s; concat needs them equal but for axis %d",
                          leader->name, shape_format(&leader->shape).text, b->in[i]->name,
                          shape_format(&b->in[i]->shape).text, axis);
    }
    b->settings = settings_at(b->graph->arena, axis, 0);
    *result = apply_labelled(b, &op_concat, parts, shape, entry);
    return 0;
}

const struct layer_kind layer_concat = {
    .name = "concat",
    .keys = "axis",
    .inputs = "two or more",
    .min_inputs = 2,
    .takes_more_inputs = true,
    .build = build_concat,
};
