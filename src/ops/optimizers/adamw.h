/* adamw.h: AdamW's settings and op. */
#ifndef APT_OPS_OPTIMIZERS_ADAMW_H
#define APT_OPS_OPTIMIZERS_ADAMW_H

#include "graph/op.h"

struct adamw_settings {
    double lr_scale, weight_decay;
    double betas[2], eps;
};

/* The operands; all but the last are its outputs too. */
enum { ADAMW_WEIGHT, ADAMW_MEAN, ADAMW_SQUARE, ADAMW_GRADIENT };

extern const struct op op_adamw;

#endif
