/*
 * reshape.c: reshape and transpose.
 *
 * A reshape regroups runs of dimensions whose products are equal. Only the first dimension of a run
 * can be split, and only where both sides can be cut:
 *
 *     [samples, 10, 12] to [samples, 10, 3, 4]    012>012_    label 2 has 3 units: the heads
 *     [samples, 6, 12] to [samples, 4, 18]        01_>01_     label 1 has 2 units
 *     [samples, 2, 3] to [samples, 3, 2]          0__>0__
 */
#include "ops/general/reshape.h"

#include "ops/general/formula.h"
#include "ops/general/labels.h"

enum { INFERRED = -1 };

static void grad(struct backward *b)
{
    gradient_labelled(b, 0, &op_reshape, LABELLED(labelled_dy(b)));
}

const struct op op_reshape = {
    .name = "reshape",
    .splits = "*",
    .keeps_partial = true,
    .is_view = true,
    .grad = grad,
    .is_exact = true,
};

/* Mesh axes nest in another order on positions than on a fixed dimension, so the same placement can
 * give a rank different pieces of the two. Where the kinds differ, a view converts between them. It
 * has the forward node's rule, under which the pieces agree. */
void gradient_is_dy(struct backward *b, int input)
{
    const struct shape *own = &b->node->in[input]->shape;

    if (memcmp(own->kind, b->dy[0]->shape.kind, (size_t)own->ndims * sizeof *own->kind) == 0)
        b->gradients[input] = b->dy[0];
    else
        gradient_labelled(b, input, &op_reshape, LABELLED(labelled_dy(b)));
}

/* One side of a reshape, as its runs are found. */
struct side_of_reshape {
    const struct shape *shape;
    struct entry entry;
    int next;
};

/* Passes dimensions of 1. False at the end. */
static bool find_run(struct side_of_reshape *side)
{
    while (side->next < side->shape->ndims && side->shape->dim[side->next] == 1)
        side->next++;
    return side->next < side->shape->ndims;
}

static struct side_of_reshape start_side(const struct shape *shape)
{
    struct side_of_reshape side = {.shape = shape, .next = shape_has_samples(shape)};

    for (int dim = 0; dim < shape->ndims; dim++)
        side.entry.labels[dim] = dim < side.next ? '0' : NO_LABEL;
    return side;
}

static struct value *apply_reshape(struct layer_builder *b, struct value *x, struct shape shape)
{
    struct side_of_reshape from = start_side(&x->shape), to = start_side(&shape);

    while (find_run(&from) && find_run(&to)) {
        int first = from.next++, new_first = to.next++;
        int64_t size = x->shape.dim[first], new_size = shape.dim[new_first];

        if (gcd(size, new_size) > 1)
            from.entry.labels[first] = to.entry.labels[new_first] = (char)('0' + first);
        if (size == new_size)
            shape.kind[new_first] = x->shape.kind[first];
        while (size != new_size)
            if (size < new_size)
                size *= x->shape.dim[from.next++];
            else
                new_size *= shape.dim[to.next++];
    }
    return apply_labelled(b, &op_reshape, LABELLED({x, from.entry}), shape, to.entry);
}

/* Gives an INFERRED size its value. False unless the shape then has `count` elements. */
static bool complete_shape(struct shape *shape, int64_t count)
{
    int64_t *inferred = NULL;

    for (int dim = 0; dim < shape->ndims; dim++)
        if (shape->dim[dim] == INFERRED && !inferred)
            inferred = &shape->dim[dim];
        else if (shape->dim[dim] < 1 || count % shape->dim[dim] != 0)
            return false;
        else
            count /= shape->dim[dim];
    if (inferred)
        *inferred = count;
    return shape->ndims > 0 && (inferred || count == 1);
}

static int build_reshape(struct layer_builder *b, struct value **result)
{
    struct value *x = b->in[0];
    int first = shape_has_samples(&x->shape), count;
    struct shape shape = {.dim = {1}, .kind = {first ? EXTENT_SAMPLES : EXTENT_FIXED}};

    TRY(need_tensor(b, 0));
    TRY(key_list(b, "shape", MAX_DIMS - first, shape.dim + first, &count));
    shape.ndims = first + count;
    if (!complete_shape(&shape, shape_count(&x->shape)))
        return REFUSE(b,
                      "%s is %s, and cannot be reshaped to %s; shape must hold the %" PRId64
                      " elements%s, and one size may be -1",
                      x->name, shape_format(&x->shape).text, shape_format(&shape).text,
                      shape_count(&x->shape), first ? " of one sample" : "");
    *result = apply_reshape(b, x, shape);
    return 0;
}

const struct layer_kind layer_reshape = {
    .name = "reshape", .keys = "shape", .build = build_reshape};

/* It is a view if only dimensions of 1 change places. */
struct value *apply_transpose(struct layer_builder *b, struct value *x, const int64_t *order)
{
    struct shape shape = {.ndims = x->shape.ndims};
    struct entry entry = {0};
    int64_t last = -1;
    bool moves = false;

    for (int dim = 0; dim < shape.ndims; dim++) {
        shape.dim[dim] = x->shape.dim[order[dim]];
        shape.kind[dim] = x->shape.kind[order[dim]];
        entry.labels[dim] = (char)('0' + order[dim]);
        if (shape.dim[dim] > 1 || shape.kind[dim] != EXTENT_FIXED) {
            moves |= order[dim] < last;
            last = order[dim];
        }
    }
    b->settings = formula(b->graph->arena, TERM_FIRST, 1);
    return apply_labelled(b, moves ? &op_transpose : &op_reshape, LABELLED(labelled_in_order(x)),
                          shape, entry);
}

static int build_transpose(struct layer_builder *b, struct value **result)
{
    const struct shape *shape = &b->in[0]->shape;
    int64_t order[MAX_DIMS] = {0};
    unsigned named = 0;
    int count;

    TRY(need_tensor(b, 0));
    TRY(key_list(b, "order", MAX_DIMS, order, &count));
    for (int i = 0; i < count; i++) {
        order[i] += order[i] < 0 ? shape->ndims : 0;
        named |= order[i] >= 0 && order[i] < count ? 1U << order[i] : 0;
    }
    if (count != shape->ndims || named != (1U << count) - 1 ||
        (shape_has_samples(shape) && order[0] != 0))
        return REFUSE(b, "order is %s, but %s is %s; name each of its dimensions once%s",
                      setting_format(b->graph->arena, setting_find(b->keys, "order")),
                      b->in[0]->name, shape_format(shape).text,
                      shape_has_samples(shape) ? ", starting with 0, the samples" : "");
    *result = apply_transpose(b, b->in[0], order);
    return 0;
}

const struct layer_kind layer_transpose = {
    .name = "transpose", .keys = "order", .build = build_transpose};
