/* slice.h: the ops of slice and concat. Each is the other's gradient. */
#ifndef APT_OPS_GENERAL_SLICE_H
#define APT_OPS_GENERAL_SLICE_H

#include "graph/op.h"

/* A slice starts at `begin` of its input. A concat lays its inputs one after another from `begin`
 * of its output, which is zero elsewhere. No mesh axis splits the axis. */
struct slice_settings {
    int64_t axis, begin;
};

extern const struct op op_slice, op_concat;

#endif
