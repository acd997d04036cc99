/*
 * fusion.h: folds a node into the one that produces its input.
 *
 * Requires: reshards and casts are in place, so that neighbours really are neighbours.
 * Ensures:  a product adds its bias and one more tensor as it writes, and a weight gradient goes
 *           straight into its accumulator. Only values with one reader disappear.
 */
#ifndef APT_PASSES_FUSION_H
#define APT_PASSES_FUSION_H

#include "graph/graph.h"

void fusion_run(struct graph *graph);

#endif
