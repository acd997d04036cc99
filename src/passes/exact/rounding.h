/*
 * rounding.h: gives train.exact's sums their type, and says where each is rounded.
 *
 * A row-parallel linear layer, with its bias, becomes:
 *
 *     linear    x, weight > y       exact, partial sum
 *     reshard   y > y               exact, replicated      reshard.h adds this later
 *     round     y > y               fp32
 *     bias      y, bias > y         fp32
 *
 * The nodes are the same on one rank, and fusion then lets the product round as it writes. An
 * activation's gradient has been rounded by autodiff.h, once all its exact addends were added. A
 * weight's stays exact through all micro-batches and ranks, and a loss to the end.
 */
#ifndef APT_PASSES_EXACT_ROUNDING_H
#define APT_PASSES_EXACT_ROUNDING_H

#include "graph/graph.h"

/* Comes after any gradients are there, and before their accumulators are. */
void rounding_insert(struct graph *graph, int micro_batches);
/* Comes once each parameter has its whole gradient, which it leaves in fp32. */
void rounding_finish_gradients(struct graph *graph);

#endif
