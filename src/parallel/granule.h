/* granule.h: the unit in which each dimension of each value should be split.
 * An op that needs whole heads says so of its own operands; this carries the need along labels,
 * so that an annotation on q's weight is cut between heads. */
#ifndef APT_PARALLEL_GRANULE_H
#define APT_PARALLEL_GRANULE_H

#include "graph/graph.h"

struct granules {
    int64_t of_dim[MAX_DIMS];
    bool shared[MAX_DIMS]; /* key heads: their ranges should follow the query heads' */
};

/* By value id. Each granule divides its dimension. */
const struct granules *granules_find(const struct graph *graph);
/* The same where any split will do, which takes much less time. */
struct granules *granules_of_one(const struct graph *graph);

/* How many units of the node's grained label stay together. Under train.exact that is a group of
 * heads: were one cut, its key's gradient would be a floating-point sum over ranks. Else 1. */
int64_t granule_group(const struct node *node);

#endif
