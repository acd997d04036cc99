/*
 * stacking.h: lays the operands of sibling products so that each set is one matrix.
 *
 * Requires: fusion and recomputation are done. Whatever touches an activation that an op wants
 *           stacked goes by its pitch.
 * Ensures:  graph->stacks lists the sets, for the memory plan. Weights will lie one after another.
 *           Activations will lie side by side, row by row, and have value->stack. A node that may
 *           overwrite one does, since its room stays taken as long as its neighbours live.
 *           A set that is left out only costs speed.
 */
#ifndef APT_PASSES_STACKING_H
#define APT_PASSES_STACKING_H

#include "graph/graph.h"

/* `axes` and `on_gpu` are by stage. */
void stacking_assign(struct graph *graph, const struct axes *const *axes, const bool *on_gpu);

#endif
