/* dropout.c: y = x / (1 - p), or 0 with probability p.
 * An element's fate depends on the seed, the layer's path, the step and its index in the whole
 * batch, so the gradient is the same op and no mask is stored. */
#include "ops/builder.h"

static const struct op op_dropout;

static void grad(struct backward *b)
{
    GRADIENT(b, 0, &op_dropout, b->dy);
}

static const struct op op_dropout = {
    .name = "dropout",
    .kernel = KERNEL_DROPOUT,
    .signature = "*>*",
    .splits = "*",
    .keeps_partial = true,
    .grad = grad,
};

static int build(struct layer_builder *b, struct value **result)
{
    struct attrs attrs = {0};

    TRY(need_samples(b, 0));
    TRY(need_key(b, "p"));
    TRY(key_probability(b, "p", &attrs.p));
    *result = attrs.p > 0 ? APPLY(b, &op_dropout, attrs, b->in[0]->shape, b->in[0]) : b->in[0];
    return 0;
}

const struct layer_kind layer_dropout = {.name = "dropout", .keys = "p", .build = build};
