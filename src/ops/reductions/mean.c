/* mean.c: y[*] = the sum over n of x[*, n], over the whole width. */
#include "ops/reductions/mean.h"

#include "ops/builder.h"

const struct op op_mean_grad = {
    .name = "mean_grad",
    .signature = "*>*n",
    .splits = "*n",
};

static void grad(struct backward *b)
{
    GRADIENT(b, 0, &op_mean_grad, b->dy[0]);
}

const struct op op_mean = {
    .name = "mean",
    .signature = "*n>*",
    .splits = "*n",
    .keeps_partial = true,
    .grad = grad,
};

static int build(struct layer_builder *b, struct value **result)
{
    struct value *x = b->in[0];

    TRY(need_features(b, 0));
    *result = APPLY(b, &op_mean, shape_drop_last(x->shape), x);
    return 0;
}

const struct layer_kind layer_mean = {.name = "mean", .precision = PRECISION_BLACK, .build = build};
