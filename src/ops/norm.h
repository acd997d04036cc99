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

#endif
