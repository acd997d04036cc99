/*
 * graph_verify.h: what must hold of a finished graph, whatever the passes did to it.
 *
 * Ensures: each input is made before it is read, in its reader's phase or an earlier one. A node
 *          with a kernel has all its operands on its stage, in the types that it reads, and in the
 *          placements that its rules give. A gradient and the optimizer's state lie as their
 *          master.
 */
#ifndef APT_PASSES_GRAPH_VERIFY_H
#define APT_PASSES_GRAPH_VERIFY_H

#include "graph/graph.h"

int graph_verify(const struct graph *graph, struct error *err);

#endif
