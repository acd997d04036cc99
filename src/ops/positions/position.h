/* position.h: position's ops. */
#ifndef APT_OPS_POSITIONS_POSITION_H
#define APT_OPS_POSITIONS_POSITION_H

#include "graph/op.h"

extern const struct op op_position, op_position_grad;

#endif
