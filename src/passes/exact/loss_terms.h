/*
 * loss_terms.h: takes a loss that is made of other losses apart, for train.exact.
 *
 * A micro-batch gives only its part of a loss, and scaling that part would round it. So the graph
 * reports each term as an exact sum, with the factor that it has in the whole.
 *
 * Requires: the outputs have no nodes yet. The objective is left alone, for its gradient.
 * Ensures:  each part of a TOTAL_SUM comes straight from a sum over the samples, and has a factor.
 */
#ifndef APT_PASSES_EXACT_LOSS_TERMS_H
#define APT_PASSES_EXACT_LOSS_TERMS_H

#include "graph/graph.h"

void loss_terms_separate(struct graph *graph);

#endif
