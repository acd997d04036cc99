/* max_pool.h: the largest pixel of each window. Both ops have window_settings, with no padding. */
#ifndef APT_OPS_IMAGES_MAX_POOL_H
#define APT_OPS_IMAGES_MAX_POOL_H

#include "ops/images/window.h"

extern const struct op op_max_pool, op_max_pool_grad;

#endif
