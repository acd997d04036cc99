/* mean.h: mean's ops. */
#ifndef APT_OPS_REDUCTIONS_MEAN_H
#define APT_OPS_REDUCTIONS_MEAN_H

#include "graph/op.h"

extern const struct op op_mean, op_mean_grad;

/* `x` is the input's whole shape, since a rank may hold only a part of each row. */
static inline double mean_weight(const struct shape *x)
{
    return 1.0 / (double)shape_width(x);
}

#endif
