/* rope.h: rope's settings and ops. */
#ifndef APT_OPS_POSITIONS_ROPE_H
#define APT_OPS_POSITIONS_ROPE_H

#include "graph/op.h"

struct rope_settings {
    int64_t head_size, pairs; /* a head's first 2 * pairs features turn */
    double attention_factor;
    /* [pairs], in radians per position. A LongRoPE's other set follows, so that it counts when
     * models are compared. */
    double frequencies[];
};

extern const struct op op_rope, op_rope_grad;

#endif
