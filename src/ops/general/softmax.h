/* softmax.h: softmax's ops, which work along the last dimension. */
#ifndef APT_OPS_GENERAL_SOFTMAX_H
#define APT_OPS_GENERAL_SOFTMAX_H

#include "graph/op.h"

extern const struct op op_softmax, op_softmax_grad;

#endif
