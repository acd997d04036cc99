/* norm.h: the settings and ops of layer_norm and rms_norm. */
#ifndef APT_OPS_NORM_H
#define APT_OPS_NORM_H

#include "graph/op.h"

struct norm_settings {
    int64_t size; /* features that are normalised together */
    double eps;
    bool centered; /* the mean is subtracted first */
};

enum { NORM_BIAS = 2, NORM_ADDEND }; /* inputs that may be absent: op_norm's, and op_norm_grad's */

extern const struct op op_norm, op_norm_input_grad, op_norm_weight_grad, op_norm_bias_grad,
    op_norm_grad;

/* Which of op_norm_grad's outputs each is; dbias follows dweight. Accumulators have to come first,
 * so dx is last on a node that adds to them, as only a GPU's does. */
static inline int norm_dx_output(const struct node *node)
{
    return node->gradient_of ? node->noutputs - 1 : 0;
}

static inline int norm_dweight_output(const struct node *node)
{
    return node->gradient_of ? 0 : 1;
}

#endif
