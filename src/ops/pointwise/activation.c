/* activation.c: y = f(x) for gelu, relu, silu and tanh. */
#include "ops/pointwise/activation.h"

#include "ops/builder.h"

/* x, dy > dx = f'(x) dy. */
const struct op op_activation_grad = {
    .name = "activation_grad",
    .signature = "*,*>*",
    .splits = "*",
};

static void grad(struct backward *b)
{
    GRADIENT(b, 0, &op_activation_grad, b->node->in[0], b->dy[0]);
}

const struct op op_activation = {
    .name = "activation",
    .signature = "*>*",
    .splits = "*",
    .grad = grad,
};

static int build(struct layer_builder *b, enum activation function, struct value **result)
{
    TRY(need_samples(b, 0));
    NEW_SETTINGS(b, activation)->function = function;
    *result = APPLY(b, &op_activation, b->in[0]->shape, b->in[0]);
    return 0;
}

static int build_gelu(struct layer_builder *b, struct value **result)
{
    bool approximate = false;

    TRY(key_bool(b, "approximate", &approximate));
    return build(b, approximate ? ACTIVATION_GELU_TANH : ACTIVATION_GELU, result);
}

static int build_relu(struct layer_builder *b, struct value **result)
{
    return build(b, ACTIVATION_RELU, result);
}

static int build_silu(struct layer_builder *b, struct value **result)
{
    return build(b, ACTIVATION_SILU, result);
}

static int build_tanh(struct layer_builder *b, struct value **result)
{
    return build(b, ACTIVATION_TANH, result);
}

const struct layer_kind layer_gelu = {.name = "gelu", .keys = "approximate", .build = build_gelu};
const struct layer_kind layer_relu = {.name = "relu", .build = build_relu};
const struct layer_kind layer_silu = {.name = "silu", .build = build_silu};
const struct layer_kind layer_tanh = {.name = "tanh", .build = build_tanh};
