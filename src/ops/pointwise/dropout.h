/* dropout.h: dropout's op, which is also its own gradient. */
#ifndef APT_OPS_POINTWISE_DROPOUT_H
#define APT_OPS_POINTWISE_DROPOUT_H

#include "graph/op.h"

struct dropout_settings {
    double p;
};

extern const struct op op_dropout;

#endif
