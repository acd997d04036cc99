/* mean.c: y[*] = factor * the sum over n of x[*, n], where factor is 1 / the whole width. */
#include "ops/builder.h"

static const struct op op_mean_grad = {
    .name = "mean_grad",
    .kernel = KERNEL_MEAN_GRAD,
    .signature = "*>*n",
    .splits = "*n",
};

static void grad(struct backward *b)
{
    GRADIENT(b, 0, &op_mean_grad, b->dy);
}

static const struct op op_mean = {
    .name = "mean",
    .kernel = KERNEL_MEAN,
    .signature = "*n>*",
    .splits = "*n",
    .keeps_partial = true,
    .grad = grad,
};

static int build(struct layer_builder *b, struct value **result)
{
    struct value *x = b->in[0];

    TRY(need_features(b, 0));

    struct attrs attrs = {.factor = 1.0 / (double)shape_width(&x->shape)};
    *result = APPLY(b, &op_mean, attrs, shape_drop_last(x->shape), x);
    return 0;
}

const struct layer_kind layer_mean = {.name = "mean", .precision = PRECISION_BLACK, .build = build};
