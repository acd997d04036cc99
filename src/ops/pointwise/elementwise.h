/* elementwise.h: the ops of add, mul and scale. */
#ifndef APT_OPS_POINTWISE_ELEMENTWISE_H
#define APT_OPS_POINTWISE_ELEMENTWISE_H

#include "graph/op.h"

struct scale_settings {
    double by;
};

extern const struct op op_add, op_mul, op_scale;

#endif
