/*
 * widening.h: lets nodes read weights that are kept narrow, without a lasting copy of any.
 *
 * Requires: every node has its rules, and no reshard is in place yet.
 * Ensures:  a quantized parameter has its blocks, placed as its master is. Where a kernel cannot
 *           read a weight as it is kept, a node just before it converts the weight, for that use
 *           alone. Ranks exchange weights as they are kept.
 */
#ifndef APT_PASSES_TYPES_WIDENING_H
#define APT_PASSES_TYPES_WIDENING_H

#include "graph/graph.h"

/* `axes` and `on_gpu` are by stage. */
void widening_insert(struct graph *graph, const struct axes *const *axes, const bool *on_gpu);

#endif
