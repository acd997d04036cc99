/*
 * zero.h: all that ZeRO means: which ranks form a group, and how a parameter lies in one.
 *
 * With w for the placement that the layers want, and w/g for w with dimension 0 split over a group:
 *
 *     level   state   accumulator                     compute
 *     0       w       as gradients come               w
 *     1       w/g     as gradients come               w
 *     2       w/g     w/g, partial across the groups  w
 *     3       w/g     w/g, partial across the groups  w/g, gathered for each use
 *
 * A group is some or all of dp, with all of ep and cp. Where w is split on one of those already, as
 * experts are on ep, it stays so. Later passes read those placements, and never the level.
 */
#ifndef APT_PARALLEL_ZERO_H
#define APT_PARALLEL_ZERO_H

#include "graph/graph.h"
#include "parallel/layout.h"

/* Replaces the meshes by copies in which dp is two axes, unless each would be one group. Groups
 * are equal, so a size that does not divide a mesh's dp is rounded up to the next that does, or
 * down to dp. Rounding up needs no more memory than was asked for. */
void zero_form_groups(struct arena *arena, struct layout *layout, int size);
/* Counted along dp. */
int zero_group_size(const struct mesh *mesh);

/* Sets the parameter's three placements, and its master's. `wanted` is w. */
void zero_place(const struct layout *layout, struct parameter *parameter, struct placement wanted);

/* In these two, a rank holds the part `unsharded` of what ZeRO leaves alone: 1, or of experts 1 /
 * ep. The part that it holds of the weight itself: */
double zero_weight_share(const struct layout *layout, const struct mesh *mesh, double unsharded);
/* The fp32 copies that it holds: of the weight, its gradient and its state. */
double zero_copies(const struct layout *layout, const struct mesh *mesh, double unsharded,
                   int state_count);

#endif
