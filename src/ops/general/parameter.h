/* parameter.h: the op that makes a value of a learned tensor. */
#ifndef APT_OPS_GENERAL_PARAMETER_H
#define APT_OPS_GENERAL_PARAMETER_H

#include "graph/op.h"

extern const struct op op_parameter;

#endif
