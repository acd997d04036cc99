/* causal_conv.c: for each feature, y[t] = the sum over j < taps of weight[taps - 1 - j] x[t - j],
 * and then perhaps silu. What lies before a document's start counts as 0. The weight is
 * [features, taps]. The backward kernel works the sums out again, so only x is kept. */
#include "ops/recurrent/causal_conv.h"

#include "ops/builder.h"

static bool is_causal(const struct node *node)
{
    (void)node;
    return true;
}

/* The last rows of x: [taps - 1, features]. */
static int64_t state_floats(const struct node *node)
{
    return (SETTINGS(node, causal_conv)->taps - 1) * shape_width(&node->in[CONV_X]->shape);
}

/* x, weight, positions, dy > dx, and dweight if it is wanted. */
const struct op op_causal_conv_grad = {
    .name = "causal_conv_grad",
    .signature = "0tn,n_,0t,0tn>0tn,n_",
    .splits = "0n",
    .pitched_inputs = OPERAND(CONV_X),
    .pitched_outputs = OPERAND(CONV_X),
    .is_pitched_on_cpu = true,
    .exact_outputs = OPERAND(CONV_WEIGHT),
};

static void grad(struct backward *b)
{
    struct value *const *in = b->node->in;
    struct node *node = BACKWARD_NODE(b, &op_causal_conv_grad, in[CONV_X], in[CONV_WEIGHT],
                                      in[CONV_POSITIONS], b->dy[0]);

    backward_yield(b, node, CONV_X);
    if (b->wanted[CONV_WEIGHT])
        backward_yield(b, node, CONV_WEIGHT);
}

const struct op op_causal_conv = {
    .name = "causal_conv",
    .signature = "0tn,n_,0t>0tn",
    .splits = "0n",
    .grad = grad,
    .is_causal = is_causal,
    .positions_input = CONV_POSITIONS,
    .state_floats = state_floats,
    .pitched_inputs = OPERAND(CONV_X),
    .is_pitched_on_cpu = true,
    .is_exact = true,
};

static int build(struct layer_builder *b, struct value **result)
{
    struct causal_conv_settings *s = NEW_SETTINGS(b, causal_conv);
    struct value *x = b->in[0], *weight;

    TRY(need_sequence(b, 0));
    TRY(key_size(b, "kernel", &s->taps));
    TRY(key_bool(b, "silu", &s->silu));
    if (s->taps > MOST_TAPS)
        return REFUSE(b, "kernel is %" PRId64 "; it must be at most %d", s->taps, MOST_TAPS);
    TRY(add_weight(b, MATRIX(shape_width(&x->shape), s->taps), 0, 0.02, &weight));
    *result = APPLY(b, &op_causal_conv, x->shape, x, weight);
    return 0;
}

const struct layer_kind layer_causal_conv = {
    .name = "causal_conv",
    .keys = "kernel silu init tie",
    .parameters = "weight",
    .build = build,
};
