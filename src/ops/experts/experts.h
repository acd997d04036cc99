/*
 * experts.h: a mixture of gated MLPs, of which each token goes through those that it has picked:
 *
 *     y = the sum over its picks j of weights[j] down[e] (silu(gate[e] x) * up[e] x), e = picks[j]
 *
 * A rank works on the picks of the experts that it holds, so splitting those leaves y a pending
 * sum. It keeps a row of hidden features for each such pick, sorted by expert and then by token.
 * Those values are local, and have room for the most picks that a rank can get.
 *
 * Each of the three stacks may have a low-rank adapter, which adds factor B[e] A[e] dropout(input)
 * to its product. Gate and up share their factor and their mask. Nothing as narrow as the rank is
 * kept, since it costs little to make again.
 */
#ifndef APT_OPS_EXPERTS_EXPERTS_H
#define APT_OPS_EXPERTS_EXPERTS_H

#include "graph/op.h"

/* The inputs of op_experts. Its input gradient has dy in the place of x, and two more. */
enum {
    EXPERTS_PICKS,
    EXPERTS_TOKENS,
    EXPERTS_WEIGHTS,
    EXPERTS_GATE,
    EXPERTS_UP,
    EXPERTS_DOWN,
    EXPERTS_GATE_ROWS,
    EXPERTS_UP_ROWS,
    EXPERTS_ADAPTERS, /* from here on, all three ops with adapters have A and B for each stack */
    EXPERTS_ORIGINS = EXPERTS_ADAPTERS + 6,
};

static inline int experts_a(int stack)
{
    return EXPERTS_ADAPTERS + 2 * (stack - EXPERTS_GATE);
}

static inline int experts_b(int stack)
{
    return experts_a(stack) + 1;
}

/* Only the nodes of a layer with an adapter have these. */
struct experts_settings {
    double factor, down_factor, dropout;
};

/* For a layer's node or its gradients: whether any of the layer's three stacks has an adapter. */
static inline bool experts_have_adapters(const struct node *node)
{
    return node->settings.data != NULL;
}

enum { EXPERTS_Y, EXPERTS_GATED, EXPERTS_UPPED }; /* its outputs: y, gate[e] x and up[e] x */

/* The input gradient's outputs. The first is what down multiplies, with the pick's weight. */
enum { EXPERTS_HIDDEN, EXPERTS_DGATED, EXPERTS_DUPPED, EXPERTS_DWEIGHTS, EXPERTS_DX };

enum { EXPERTS_ROWS = EXPERTS_TOKENS + 1 }; /* a weight gradient's third input */

enum { EXPERTS_DA, EXPERTS_DB }; /* the outputs of an adapter's gradient */

extern const struct op op_experts, op_experts_input_grad, op_experts_weight_grad,
    op_experts_down_grad, op_experts_adapter_grad, op_experts_down_adapter_grad;

struct stack_adapter;

/* For the graph's last layer of experts. */
void experts_adapt(struct graph *graph, struct stack_adapter adapter);

#endif
