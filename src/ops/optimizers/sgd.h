/* sgd.h: SGD's settings and op. */
#ifndef APT_OPS_OPTIMIZERS_SGD_H
#define APT_OPS_OPTIMIZERS_SGD_H

#include "graph/op.h"

struct sgd_settings {
    double lr_scale, weight_decay;
    double momentum;
};

/* The operands; all but the last are its outputs too. Without momentum there is no velocity. */
enum { SGD_WEIGHT, SGD_VELOCITY, SGD_GRADIENT };

extern const struct op op_sgd;

#endif
