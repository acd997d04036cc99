/*
 * repetitions.h: which repetitions of a model's groups can stand for later ones.
 *
 * Two repetitions are alike if they have the same layers, settings and shapes. With a window in
 * every third block, and keeping 2:
 *
 *     block        0  1  2  3  4  5  6  7  8
 *     window       -  -  w  -  -  w  -  -  w
 *     stands as    0  1  2  1  1  2  1  1  2
 */
#ifndef APT_PLAN_SEARCH_REPETITIONS_H
#define APT_PLAN_SEARCH_REPETITIONS_H

#include "graph/graph.h"

struct repetitions {
    struct name_table skipped; /* the paths of those for which an earlier one stands */
    int *stand_ins;            /* by layer: the index of a layer in none of those */
};

/* `graph` is a forward one. Repetitions below `keep` - 1 stand for themselves alone. */
struct repetitions repetitions_find(struct arena *arena, const struct graph *graph, int64_t keep);

#endif
