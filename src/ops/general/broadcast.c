/* broadcast.c: lines shapes up. */
#include "ops/general/broadcast.h"

struct extent {
    int64_t size;
    enum extent_kind kind;
};

/* Counted back from the last that is not skipped, which is 1. */
static struct extent extent_from_end(const struct value *x, int skipped, int place)
{
    int dim = x->shape.ndims - skipped - place;

    return dim < 0 ? (struct extent){1, EXTENT_FIXED}
                   : (struct extent){x->shape.dim[dim], x->shape.kind[dim]};
}

static bool can_repeat(struct extent extent)
{
    return extent.size == 1 && extent.kind != EXTENT_SAMPLES;
}

static int mismatch(const struct layer_builder *b, const struct value *x, const struct value *y,
                    const char *advice)
{
    return REFUSE(b, "%s cannot broadcast %s, which is %s, with %s, which is %s; %s",
                  b->layer->op_name, x->name, shape_format(&x->shape).text, y->name,
                  shape_format(&y->shape).text, advice);
}

int broadcast_shapes(const struct layer_builder *b, const struct value *x, const struct value *y,
                     int skipped, struct shape *shape)
{
    *shape = (struct shape){.ndims = MAX(x->shape.ndims, y->shape.ndims) - skipped};
    if ((x->shape.ndims == 0) != (y->shape.ndims == 0))
        return mismatch(b, x, y, "a loss may be added only to a loss");
    for (int dim = 0; dim < shape->ndims; dim++) {
        struct extent p = extent_from_end(x, skipped, shape->ndims - dim);
        struct extent q = extent_from_end(y, skipped, shape->ndims - dim);
        bool repeats = can_repeat(p) || can_repeat(q);

        if ((p.kind == EXTENT_SAMPLES || q.kind == EXTENT_SAMPLES) &&
            (dim > 0 || (p.kind != q.kind && !repeats)))
            return mismatch(b, x, y,
                            "lined up at their ends, the samples must come first, and meet only "
                            "samples or a 1");
        if (p.size != q.size && !repeats)
            return mismatch(b, x, y, "lined up at their ends, sizes must be equal or 1");

        bool takes_q =
            p.size == q.size ? p.kind == EXTENT_FIXED || q.kind == EXTENT_SAMPLES : can_repeat(p);
        shape->dim[dim] = (takes_q ? q : p).size;
        shape->kind[dim] = (takes_q ? q : p).kind;
    }
    return 0;
}

struct labelled broadcast_labelled(struct value *x, int skipped, const struct shape *shape)
{
    struct labelled labelled = {.value = x};

    for (int dim = 0, own = x->shape.ndims - skipped; dim < own; dim++) {
        int lined_up = shape->ndims - own + dim;
        bool repeats = x->shape.dim[dim] == 1 &&
                       (shape->dim[lined_up] > 1 || shape->kind[lined_up] != x->shape.kind[dim]);

        labelled.entry.labels[dim] = (char)(repeats ? NO_LABEL : '0' + lined_up);
    }
    return labelled;
}

struct value *broadcast_combine(struct layer_builder *b, enum term term, struct shape shape,
                                struct value *x, struct value *y)
{
    b->settings = formula(b->graph->arena, term, 1);
    return apply_labelled(
        b, term == TERM_SUM ? &op_broadcast : &op_map,
        LABELLED(broadcast_labelled(x, 0, &shape), broadcast_labelled(y, 0, &shape)), shape,
        entry_in_order(shape.ndims));
}

struct value *broadcast_to_samples(struct layer_builder *b, struct value *x, bool adds_dimension)
{
    struct shape shape = {.ndims = 1, .dim = {1}, .kind = {EXTENT_SAMPLES}};

    for (int dim = !adds_dimension; dim < x->shape.ndims; dim++)
        shape = shape_append(shape, x->shape.dim[dim]);
    b->settings = formula(b->graph->arena, TERM_FIRST, 1);
    return intermediate(b,
                        apply_labelled(b, &op_broadcast, LABELLED(broadcast_labelled(x, 0, &shape)),
                                       shape, entry_in_order(shape.ndims)),
                        x->name);
}
