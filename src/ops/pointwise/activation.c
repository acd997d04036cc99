/* activation.c: y = f(x) for each element, where f is one of enum activation. */
#include "ops/pointwise/activation.h"

#include "ops/builder.h"
#include "ops/pointwise/epilogue.h"

/* x, dy > dx = f'(x) dy. */
const struct op op_activation_grad = {
    .name = "activation_grad",
    .signature = "*,*>*",
    .splits = "*",
    .fuse_late = epilogue_fuse_activation_grad,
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
    .fuse_late = epilogue_fuse_activation,
    .is_exact = true,
};

bool node_needs_positive_inputs(const struct node *node)
{
    const struct op *op = node->op;
    bool activates = op == &op_activation || op == &op_activation_grad || op == &op_gated ||
                     op == &op_gated_grad;

    return activates && SETTINGS(node, activation)->function == ACTIVATION_LOG;
}

bool activation_may_fuse(const struct graph *graph, const struct node *node)
{
    enum activation function = SETTINGS(node, activation)->function;
    bool may_fail = function == ACTIVATION_EXP || function == ACTIVATION_LOG;

    return may_fuse(graph, node) && !(graph->is_exact && may_fail);
}

static int build(struct layer_builder *b, enum activation function, struct value **result)
{
    TRY(need_tensor(b, 0));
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

const struct layer_kind layer_gelu = {.name = "gelu", .keys = "approximate", .build = build_gelu};

/* Defines layer_NAME, which has no keys. */
#define PLAIN_KIND(NAME, function, class)                                   \
    static int build_##NAME(struct layer_builder *b, struct value **result) \
    {                                                                       \
        return build(b, function, result);                                  \
    }                                                                       \
    const struct layer_kind layer_##NAME = {                                \
        .name = #NAME, .precision = (class), .build = build_##NAME}

PLAIN_KIND(relu, ACTIVATION_RELU, PRECISION_FOLLOWS);
PLAIN_KIND(silu, ACTIVATION_SILU, PRECISION_FOLLOWS);
PLAIN_KIND(tanh, ACTIVATION_TANH, PRECISION_FOLLOWS);
PLAIN_KIND(sigmoid, ACTIVATION_SIGMOID, PRECISION_FOLLOWS);
PLAIN_KIND(abs, ACTIVATION_ABS, PRECISION_FOLLOWS);
/* The results or the slopes of these three soon leave fp16's range. */
PLAIN_KIND(softplus, ACTIVATION_SOFTPLUS, PRECISION_BLACK);
PLAIN_KIND(exp, ACTIVATION_EXP, PRECISION_BLACK);
PLAIN_KIND(log, ACTIVATION_LOG, PRECISION_BLACK);
