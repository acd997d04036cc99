/* kinds.c: every op that a model may name. Each is defined, as layer_NAME, in its op's file. */
#include "ops/experts/experts.h"
#include "ops/ops.h"

/* clang-format off */
#define KINDS(X) \
    X(embedding) X(position) X(linear) X(layer_norm) X(rms_norm) X(gelu) X(relu) X(silu) X(tanh) \
    X(sigmoid) X(softplus) X(exp) X(log) X(abs) \
    X(softcap) X(add) X(mul) X(scale) X(mean) X(dropout) X(rope) X(attention) X(cross_entropy) \
    X(mse) X(learned) X(reshape) X(transpose) X(slice) X(concat) X(reduce) X(average) X(softmax) \
    X(matmul) X(conv2d) X(max_pool) X(causal_conv) X(delta_rule) X(experts)
/* clang-format on */

#define DECLARATION(name) extern const struct layer_kind layer_##name;
#define ADDRESS(name) &layer_##name,

KINDS(DECLARATION)

const struct adapter_kinds adapter_kinds = {
    .product = &layer_linear,
    .dropout = &layer_dropout,
    .scale = &layer_scale,
    .sum = &layer_add,
    .mixture = &layer_experts,
    .adapt_stack = experts_adapt,
};

const struct layer_kind *layer_kind_at(int index)
{
    static const struct layer_kind *const kinds[] = {KINDS(ADDRESS)};

    return index < COUNT(kinds) ? kinds[index] : NULL;
}
