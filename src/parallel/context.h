/*
 * context.h: what a node splits on cp. It takes the first of these that it can:
 *
 *     split                 for                            what reshard.h then inserts
 *     positions             most ops                       nothing
 *     heads or channels,    attention, convolutions and    an all-to-all of each operand; the work
 *     if they divide        the like                       is even under any mask
 *     queries               attention                      a gather of the keys and values
 *     heads or channels     the others                     as above, and some ranks have less to do
 *     nothing               whatever is left               a gather; each rank repeats the work
 *
 * Ranges of queries are balanced by the op's work_before. Causal attention on 4 ranks thus cuts
 * 8,192 positions at 4,096, 5,824 and 7,104. Documents only lessen the work in each range.
 */
#ifndef APT_PARALLEL_CONTEXT_H
#define APT_PARALLEL_CONTEXT_H

#include "graph/graph.h"

/* The node has its rules on all other axes. */
struct rule context_rule(struct arena *arena, const struct node *node, const struct axes *axes,
                         int axis);

#endif
