/*
 * autodiff.h: appends the backward pass.
 *
 * Requires: every node has its stage, rules and types.
 * Ensures:  each use of a trainable parameter ends in an accumulate node, which has no output
 *           yet. Nothing is computed that only frozen parameters or the data would need.
 * Method:   gradient nodes inherit their forward node's rules. A value's gradients are added
 *           where they lie, like with like, so that partial ones are reduced once, as a sum.
 */
#ifndef APT_PASSES_AUTODIFF_H
#define APT_PASSES_AUTODIFF_H

#include "graph/graph.h"

/* Fails if an op lacks a gradient that is needed. */
int autodiff_run(struct graph *graph, struct error *err);

#endif
