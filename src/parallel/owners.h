/*
 * owners.h: where an update needs a whole matrix, as Muon's does, one rank of the mesh does that
 * work for all: the matrix's owner. A stack of matrices is dealt evenly to all ranks.
 *
 * Requires: such an update is a chain of consecutive nodes. The first and the last work where the
 *           master lies, and those between split nothing. No conversion has been inserted.
 * Ensures:  the nodes between have empty pieces on all ranks but the owner, and reshards bring the
 *           matrix there and back.
 * Method:   matrices go in waves, the dearest first. A wave's first matrix goes to the mesh's first
 *           rank, and each further one to the rank with the least to do, for as long as that then
 *           has no more than the first. On three ranks, with costs of 8 8 8 8 4 4 4 2 1:
 *
 *               wave   rank 0   rank 1   rank 2
 *               1      8        8        8
 *               2      8        4 4      4 2 1
 *
 *           A wave is gathered, worked on by all its owners at once, and sent back. So a rank holds
 *           little more than one matrix at a time, and the first rank's time is the mesh's.
 */
#ifndef APT_PARALLEL_OWNERS_H
#define APT_PARALLEL_OWNERS_H

#include "parallel/route.h"

void owners_assign(struct graph *graph, const struct layout *layout);

/* Whether the node is one of those between. */
bool runs_on_owner(const struct node *node);

/* The index in its mesh of the one rank that holds this value of the update; else -1. */
int owner_of(const struct value *value, const struct layout *layout);

/* Whether the reshard brings a matrix to its owner, or back. The two below are for those moves. */
bool reshard_has_owner(const struct node *reshard, const struct layout *layout);
/* In place of move_volume: the owner's bytes, which its peers wait for, and the axes that they
 * cross. Nothing if the first rank is neither. */
struct volume owner_move_volume(const struct move *move, axis_set *crossed);
/* As move_sends, but few ranks need a route to tell. */
struct sends owner_move_sends(struct arena *arena, const struct move *move, int rank);

#endif
