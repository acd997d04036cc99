/*
 * fusion.h: folds a node into the one that produces its input.
 *
 * Requires: reshards and casts are in place, so that neighbours really are neighbours.
 * Ensures:  each op with a fuse hook has rewritten what it can. Then, where its op says that it
 *           can, a node adds a bias and one more tensor as it writes, or writes straight into an
 *           accumulator. Only values with one reader disappear.
 */
#ifndef APT_PASSES_FUSION_H
#define APT_PASSES_FUSION_H

#include "graph/graph.h"

/* For the largest micro-batch. The last two are by stage. */
void fusion_run(struct graph *graph, struct binding binding, const struct axes *const *axes,
                const bool *on_gpu);

#endif
