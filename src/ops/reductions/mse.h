/* mse.h: mse's ops. */
#ifndef APT_OPS_REDUCTIONS_MSE_H
#define APT_OPS_REDUCTIONS_MSE_H

#include "graph/op.h"

extern const struct op op_mse, op_mse_grad;

/* An element's share of the mean, in a batch of so many samples. */
static inline double mse_weight(const struct node *node, int64_t samples)
{
    return 1.0 / (double)shape_count(&node->in[0]->shape) / (double)samples;
}

#endif
