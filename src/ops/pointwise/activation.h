/* activation.h: the functions that the activation op applies. */
#ifndef APT_OPS_POINTWISE_ACTIVATION_H
#define APT_OPS_POINTWISE_ACTIVATION_H

#include "graph/op.h"

enum activation {
    ACTIVATION_RELU,
    ACTIVATION_SILU,
    ACTIVATION_TANH,
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_SIGMOID,
    ACTIVATION_SOFTPLUS,
    ACTIVATION_EXP,
    ACTIVATION_LOG,
    ACTIVATION_ABS,
};

struct activation_settings {
    enum activation function;
};

extern const struct op op_activation, op_activation_grad;

/* gated.c. These have the activation's settings. The hook is mul's. */
extern const struct op op_gated, op_gated_grad;
void gated_fuse(const struct fusion *fusion, struct node *mul);

/* As may_fuse. Under train.exact, one that can itself give a number that is not finite stays apart
 * too, so that its layer is named for that under any layout. */
bool activation_may_fuse(const struct graph *graph, const struct node *node);

#endif
