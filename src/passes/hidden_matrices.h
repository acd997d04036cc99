/*
 * hidden_matrices.h: finds the parameters that Muon updates, and that may be quantized.
 *
 * A hidden matrix is the weight of one product, and of nothing else. That leaves out tables,
 * vectors and tied weights. A head, the last product before a loss, and its adapter have none.
 */
#ifndef APT_PASSES_HIDDEN_MATRICES_H
#define APT_PASSES_HIDDEN_MATRICES_H

#include "graph/graph.h"

/* By parameter. It requires that no conversion has been inserted, and nothing fused. */
const bool *hidden_matrices_find(const struct graph *graph);

#endif
