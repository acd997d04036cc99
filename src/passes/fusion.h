/*
 * fusion.h: folds a node into the one that produces its input.
 *
 * Requires: reshards and casts are in place, so that neighbours really are neighbours.
 * Ensures:  each op with a fuse hook has rewritten what it can. Then, where its op says that it
 *           can, a node adds a bias and one more tensor as it writes, or writes straight into an
 *           accumulator. Only values with one reader disappear. The late hooks see that result.
 */
#ifndef APT_PASSES_FUSION_H
#define APT_PASSES_FUSION_H

#include "graph/op.h"

/* The caller leaves out `readers` and `value_count`, which this sets for the hooks. */
void fusion_run(struct fusion fusion);

#endif
