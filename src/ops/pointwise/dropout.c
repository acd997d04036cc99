/* dropout.c: y = x / (1 - p), or 0 with probability p.
 * An element's fate depends on the seed, the layer's path, the step and its index in the whole
 * batch, so the gradient is the same op and no mask is stored. In a packed batch the second input
 * gives the indices that the tokens would have unpacked. */
#include "ops/pointwise/dropout.h"

#include "ops/builder.h"

static void grad(struct backward *b)
{
    GRADIENT(b, 0, &op_dropout, b->dy[0], b->node->in[1]);
}

static bool always(const struct node *node)
{
    (void)node;
    return true;
}

const struct op op_dropout = {
    .name = "dropout",
    .signature = "*,01>*",
    .splits = "*",
    .keeps_partial = true,
    .grad = grad,
    .is_random = always,
    .origins_input = 1,
    .is_exact = true,
};

static int build(struct layer_builder *b, struct value **result)
{
    struct dropout_settings *s = NEW_SETTINGS(b, dropout);

    TRY(need_samples(b, 0));
    TRY(need_key(b, "p"));
    TRY(key_probability(b, "p", &s->p));
    *result = s->p > 0 ? APPLY(b, &op_dropout, b->in[0]->shape, b->in[0]) : b->in[0];
    return 0;
}

const struct layer_kind layer_dropout = {.name = "dropout", .keys = "p", .build = build};
