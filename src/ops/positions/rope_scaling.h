/* rope_scaling.h: a rope layer's frequencies. ops.h has what families and exports ask of them. */
#ifndef APT_OPS_POSITIONS_ROPE_SCALING_H
#define APT_OPS_POSITIONS_ROPE_SCALING_H

#include "ops/builder.h"
#include "ops/positions/rope.h"

/* Makes the layer's settings from its theta and scaling, with all but head_size. */
int rope_read_frequencies(struct layer_builder *b, int64_t pairs, struct rope_settings **settings);

#endif
