/*
 * reshard.h: gives every node its inputs on the stage, in the placement and the type it wants.
 *
 * Requires: every node has its rules, or a placement to work in.
 * Ensures:  each conversion is a node: input, cast or reshard. Only a reshard reads a value of
 *           another stage, and it comes straight from the stage that made it, already reduced.
 *           Conversions of a parameter run once, in the prologue.
 * Method:   each value has a cache of its converted forms, so what is reduced once is read
 *           reduced by all. Gathers that exist to save memory (ZeRO 3, sequence parallelism,
 *           cp) are cached for one phase only, and the backward pass gathers again.
 */
#ifndef APT_PARALLEL_RESHARD_H
#define APT_PARALLEL_RESHARD_H

#include "graph/graph.h"
#include "parallel/layout.h"

void reshard_insert(struct graph *graph, const struct layout *layout);

/* Marks the reshards and views whose output may share its input's storage. It comes after the last
 * pass that changes who reads what. */
void reshard_mark_in_place(struct graph *graph, const struct layout *layout);

/* About what a reshard on one axis sends, as a multiple of the tensor's size. */
double reshard_traffic(struct axis_placement from, struct axis_placement to, int degree);

/* A reshard that is not idle. */
bool reshard_is_transfer(const struct node *node, const struct layout *layout);
/* A reshard between two meshes. */
bool reshard_is_link(const struct node *node, const struct layout *layout);
/* A reshard that only renames: same ranks, same placement. */
bool reshard_is_idle(const struct node *node, const struct layout *layout);

#endif
