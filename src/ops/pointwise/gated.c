/* gated.c: y = f(gate) * up, fused from an activation and a mul, as in SwiGLU. The backward kernel
 * makes y again for the weight gradient that reads it, so only gate and up are kept. */
#include "ops/pointwise/activation.h"
#include "ops/pointwise/elementwise.h"
#include "ops/pointwise/epilogue.h"

/* gate, up > y. */
const struct op op_gated = {
    .name = "gated",
    .signature = "*,*>*",
    .splits = "*",
    .fuse_late = epilogue_fuse_activation,
    .pitched_inputs = OPERAND(0) | OPERAND(1),
};

/* gate, up, dy > dgate, dup, y. */
const struct op op_gated_grad = {
    .name = "gated_grad",
    .signature = "*,*,*>*,*,*",
    .splits = "*",
    .fuse_late = epilogue_fuse_activation_grad,
    .pitched_inputs = OPERAND(0) | OPERAND(1),
    .pitched_outputs = OPERAND(0) | OPERAND(1),
};

static bool feeds_only(const struct fusion *f, const struct value *value, const struct node *reader)
{
    return readers_of(f, value).count == 1 && readers_of(f, value).at[0] == reader;
}

/* dup = dy * f(gate), and dgate = f'(gate) * (dy * up). False if the nodes are not just those. */
static bool fuse_backward(const struct fusion *f, const struct node *activation, struct node *mul,
                          struct value *up)
{
    node_list readers = readers_of(f, activation->out[0]), of_y = readers_of(f, mul->out[0]);
    struct node *for_up = readers.count == 2 ? readers.at[1] : NULL;
    struct node *node = reader_with_op(f, activation->in[0], &op_activation_grad);

    if (!for_up || for_up->op != &op_mul || for_up->layer != mul->layer || !node ||
        node->layer != activation->layer || for_up->phase != PHASE_INPUT_GRAD)
        return false;

    const struct node *inner = node->in[1]->producer;
    struct value *dgate = node->out[0], *dy = for_up->in[0];
    if (inner->op != &op_mul || inner->in[0] != dy || inner->in[1] != up ||
        !feeds_only(f, inner->out[0], node))
        return false;
    BECOME(node, &op_gated_grad, activation->in[0], up, dy);
    node->operand_type = DTYPE_F32; /* each as it is, since the two layers' types may differ */
    node_produce(node, dgate);
    node_produce(node, for_up->out[0]);
    node_produce(node, graph_value_like(f->graph, mul->out[0]));
    for_up->op = NULL;
    EACH (reader, of_y)
        EACH_INPUT (i, reader)
            if (reader->phase == PHASE_WEIGHT_GRAD && reader->in[i] == mul->out[0])
                reader->in[i] = node->out[2];
    return true;
}

void gated_fuse(const struct fusion *fusion, struct node *mul)
{
    for (int i = 0; i < 2 && mul->op == &op_mul && mul->phase == PHASE_FORWARD; i++) {
        const struct node *activation = mul->in[i]->producer;
        struct value *up = mul->in[!i], *y = mul->out[0];

        if (!activation || activation->op != &op_activation ||
            !activation_may_fuse(fusion->graph, activation) ||
            !(feeds_only(fusion, mul->in[i], mul) || fuse_backward(fusion, activation, mul, up)))
            continue;
        BECOME(mul, &op_gated, activation->in[0], up);
        mul->operand_type = DTYPE_F32;
        node_produce(mul, y);
        mul->settings = activation->settings;
    }
}
