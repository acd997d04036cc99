/*
 * complete.h: infers every placement from a few annotations.
 *
 * Requires: a forward graph whose nodes have stages.
 * Ensures:  every node has a rule on each axis, and every value and parameter a placement.
 *           A node may want another placement than its input has: reshard.h settles that.
 * Method:   for each axis: annotations decide their nodes, and on dp, ep and cp all else splits
 *           what the axis is for. Sweeps forward and backward then let each undecided node follow a
 *           split neighbour, by the rule that moves the fewest bytes. Only what is left at the end
 *           is split along the sequence, keeps a partial sum pending, or is replicated.
 */
#ifndef APT_PARALLEL_COMPLETE_H
#define APT_PARALLEL_COMPLETE_H

#include "graph/graph.h"
#include "parallel/layout.h"

int complete_placements(struct graph *graph, const struct layout *layout, struct error *err);

/* For estimates: sets only the nodes' rules, on only these axes, and cuts heads anywhere. */
void complete_rules(struct graph *graph, const struct layout *layout, axis_set set);
/* Leaves the graph unplaced again. */
void complete_undo(struct graph *graph);

#endif
