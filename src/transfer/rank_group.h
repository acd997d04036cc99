/* rank_group.h: which ranks take part in a move together, as a library's communicator must know.
 *
 * On a mesh with dp = 2 and mp = 3, a move over mp has the groups {0, 1, 2} and {3, 4, 5}, a move
 * over dp has {0, 3}, {1, 4} and {2, 5}, and one over both has a single group. So has a move
 * between two meshes, with the ranks of both. */
#ifndef APT_TRANSFER_RANK_GROUP_H
#define APT_TRANSFER_RANK_GROUP_H

#include "parallel/collectives/bucket.h"

/* Moves with the same grouping have the same groups. It is the same on every rank. */
struct grouping {
    const struct mesh *from, *to;
    axis_set crossed; /* the axes along which ranks exchange */
};

struct grouping grouping_of(const struct move *move);
bool same_grouping(struct grouping a, struct grouping b);

typedef LIST(struct grouping) grouping_list;

/* Each once, in the buckets' order. */
grouping_list groupings_of(struct arena *arena, bucket_list buckets, bool of_collectives_only);

struct rank_group {
    LIST(int) ranks; /* in the order of their meshes, the source's first */
    int *index_of;   /* by rank; for members only */
};

/* The group that holds `rank`, in a job of `job_size` ranks. It is empty if none does. */
struct rank_group rank_group_of(struct arena *arena, struct grouping grouping, int rank,
                                int job_size);

#endif
