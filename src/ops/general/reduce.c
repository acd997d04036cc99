/* reduce.c: reduce, mean and average. Along an axis that is split, each rank reduces its own piece,
 * and only the results are sent. */
#include "ops/general/broadcast.h"

enum how { HOW_SUM, HOW_MEAN, HOW_MAX, HOW_LOGSUMEXP };
static const char HOWS[] = "sum mean max logsumexp";

/* The result's shape, and its entry in the signature. */
struct reduced {
    struct shape shape;
    struct entry entry;
};

static struct reduced reduced_along(const struct shape *x, int axis, bool keeps)
{
    struct reduced r = {0};

    for (int dim = 0; dim < x->ndims; dim++) {
        if (dim == axis && !keeps)
            continue;
        r.entry.labels[r.shape.ndims] = (char)(dim == axis ? NO_LABEL : '0' + dim);
        r.shape.kind[r.shape.ndims] = dim == axis ? EXTENT_FIXED : x->kind[dim];
        r.shape.dim[r.shape.ndims++] = dim == axis ? 1 : x->dim[dim];
    }
    return r;
}

static struct labelled apply_step(struct layer_builder *b, struct reduced r, const struct op *op,
                                  enum term term, double factor, const struct labelled *in)
{
    b->settings = formula(b->graph->arena, term, factor);
    return (struct labelled){apply_labelled(b, op, in, r.shape, r.entry), r.entry};
}

/* The maximum stays fp32 within the layer, so that the gradient finds it among the elements. */
static struct value *apply_reduction(struct layer_builder *b, enum how how, int axis, bool keeps)
{
    struct labelled x = labelled_in_order(b->in[0]);
    struct reduced r = reduced_along(&x.value->shape, axis, keeps);
    double factor = how == HOW_MEAN ? 1 / (double)x.value->shape.dim[axis] : 1;

    if (how == HOW_SUM || how == HOW_MEAN)
        return apply_step(b, r, &op_sum, TERM_FIRST, factor, LABELLED(x)).value;

    struct labelled max = apply_step(b, r, &op_max, TERM_FIRST, 1, LABELLED(x));
    statistic(b, max.value, "max");
    if (how == HOW_MAX)
        return apply_step(b, r, &op_map, TERM_FIRST, 1, LABELLED(max)).value;

    struct labelled sums = apply_step(b, r, &op_reduce, TERM_EXP, 1, LABELLED(x, max));
    statistic(b, sums.value, "sums");
    return apply_step(b, r, &op_map, TERM_LOG, 1, LABELLED(sums, max)).value;
}

static int build_reduce(struct layer_builder *b, struct value **result)
{
    const struct value *x = b->in[0];
    bool keeps = false;
    int how, axis;

    TRY(need_tensor(b, 0));
    TRY(need_key(b, "how"));
    TRY(setting_choice(setting_find(b->keys, "how"), HOWS, &how, b->err));
    TRY(key_axis(b, x, &axis));
    TRY(key_bool(b, "keep", &keeps));
    if (x->shape.ndims == 1 && !keeps)
        return REFUSE(b,
                      "%s is %s, so no dimension would be left; set keep = true, or use average "
                      "for a loss",
                      x->name, shape_format(&x->shape).text);
    *result = apply_reduction(b, (enum how)how, axis, keeps);
    return 0;
}

const struct layer_kind layer_reduce = {
    .name = "reduce",
    .keys = "how axis keep",
    .precision = PRECISION_BLACK,
    .build = build_reduce,
};

static int build_mean(struct layer_builder *b, struct value **result)
{
    TRY(need_features(b, 0));
    *result = apply_reduction(b, HOW_MEAN, b->in[0]->shape.ndims - 1, false);
    return 0;
}

const struct layer_kind layer_mean = {
    .name = "mean", .precision = PRECISION_BLACK, .build = build_mean};

/* Every micro-batch makes a value without samples anew, so each sample gives its share of that. */
static struct value *for_each_sample(struct layer_builder *b, struct value *x)
{
    if (shape_has_samples(&x->shape))
        return x;
    while (x->shape.ndims > 1 || x->shape.dim[0] > 1) {
        int last = x->shape.ndims - 1;

        x = apply_step(b, reduced_along(&x->shape, last, last == 0), &op_sum, TERM_FIRST,
                       1 / (double)x->shape.dim[last], LABELLED(labelled_in_order(x)))
                .value;
        statistic(b, x, "mean");
    }
    x = broadcast_to_samples(b, x, false);
    x->is_statistic = true;
    return x;
}

static int build_average(struct layer_builder *b, struct value **result)
{
    TRY(need_tensor(b, 0));

    struct value *x = for_each_sample(b, b->in[0]);
    struct formula_settings *s = NEW_SETTINGS(b, formula);
    s->term = TERM_FIRST;
    s->factor = 1 / (double)shape_count(&x->shape);
    s->over_samples = true;
    *result =
        apply_labelled(b, &op_average, LABELLED(labelled_in_order(x)), SCALAR, entry_in_order(0));
    return 0;
}

const struct layer_kind layer_average = {
    .name = "average", .precision = PRECISION_BLACK, .build = build_average};
