/* causal_conv.h: the settings and ops of the causal depthwise convolution. */
#ifndef APT_OPS_RECURRENT_CAUSAL_CONV_H
#define APT_OPS_RECURRENT_CAUSAL_CONV_H

#include "graph/op.h"

enum { MOST_TAPS = 16 }; /* a GPU's kernel keeps that many rows in shared memory */

struct causal_conv_settings {
    int64_t taps; /* the positions that one result reads, with its own */
    bool silu;
};

enum { CONV_X, CONV_WEIGHT, CONV_POSITIONS, CONV_DY }; /* inputs; only the gradient has the last */

extern const struct op op_causal_conv, op_causal_conv_grad;

#endif
