/*
 * cut_reductions.h: the reductions that a cut would add.
 *
 * A partial sum is all-reduced before it leaves its stage, and so is a partial gradient. Within a
 * stage a reader that wants it split gets a reduce-scatter, which sends half as much, and the
 * partial gradients of several readers are added first and reduced once. So under mp, between a
 * row-parallel product and a GELU that feeds another, a cut costs more than after the GELU.
 *
 * Requires: a forward graph that is not yet placed, and is left so.
 * Method:   placements are completed as if the model were one stage, on the mesh that splits
 * weights the most.
 */
#ifndef APT_PIPELINE_CUT_REDUCTIONS_H
#define APT_PIPELINE_CUT_REDUCTIONS_H

#include "graph/graph.h"
#include "parallel/layout.h"

/* Bytes that one rank would send besides, if it had all of a micro-batch's samples. */
struct cut_reductions {
    double forward;  /* on the stage before the cut */
    double backward; /* on the stage after it */
};

/* For a cut before each place, and for the end. `place` is each layer's, by index. */
const struct cut_reductions *cut_reductions_find(struct graph *graph, const struct layout *layout,
                                                 const int *place);

#endif
