/* plumbing.h: the ops with kernels that only passes insert; ops.h has their constructors. */
#ifndef APT_OPS_PLUMBING_H
#define APT_OPS_PLUMBING_H

#include "graph/op.h"

extern const struct op op_cast, op_round, op_accumulate, op_seed;

#endif
