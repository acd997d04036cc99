/*
 * experts.h: a mixture of gated MLPs, of which each token goes through those that it has picked:
 *
 *     y = the sum over its picks j of weights[j] down[e] (silu(gate[e] x) * up[e] x), e = picks[j]
 *
 * A rank works on the picks of the experts that it holds, so splitting those leaves y a pending
 * sum. It keeps a row of hidden features for each such pick, sorted by expert and then by token.
 * Those values are local, and have room for the most picks that a rank can get.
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
};

enum { EXPERTS_Y, EXPERTS_GATED, EXPERTS_UPPED }; /* its outputs: y, gate[e] x and up[e] x */

/* The input gradient's outputs. The first is what down multiplies, with the pick's weight. */
enum { EXPERTS_HIDDEN, EXPERTS_DGATED, EXPERTS_DUPPED, EXPERTS_DWEIGHTS, EXPERTS_DX };

enum { EXPERTS_ROWS = EXPERTS_TOKENS + 1 }; /* a weight gradient's third input */

extern const struct op op_experts, op_experts_input_grad, op_experts_weight_grad,
    op_experts_down_grad;

#endif
