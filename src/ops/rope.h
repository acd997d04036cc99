/* rope.h: rope's settings and ops. */
#ifndef APT_OPS_ROPE_H
#define APT_OPS_ROPE_H

#include "graph/op.h"

struct rope_settings {
    int64_t head_size;
    double attention_factor;
    double frequencies[]; /* [head_size / 2], in radians per position */
};

extern const struct op op_rope, op_rope_grad;

#endif
