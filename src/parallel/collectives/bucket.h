/*
 * bucket.h: what is sent at once: one move, or several that are the same collective in one type
 * among the same ranks. Routes, staging, times and counts of calls all follow from its
 * `collective`.
 *
 * A member's share of a bucket is its share of each tensor in turn, padded to the largest member's.
 * For a reduce-scatter of a [5, 2] and b [3] over three ranks, what a rank sends is
 *
 *     for member 0          for member 1          for member 2
 *     a0 a1 a2 a3  b0 . . . a4 a5 a6 a7  b1 . . . a8 a9 .  .   b2 . . .
 *
 * Tensors keep their own placements and memory, so nothing outside a transfer knows of buckets.
 */
#ifndef APT_PARALLEL_COLLECTIVES_BUCKET_H
#define APT_PARALLEL_COLLECTIVES_BUCKET_H

#include "parallel/route.h"

typedef LIST(const struct node *) const_node_list;

struct bucket {
    enum collective collective; /* if none, it has one move, which the box exchange makes */
    LIST(struct move) moves;
    const_node_list reshards; /* one for each move, if they come from a graph */
};

typedef LIST(const struct bucket *) bucket_list;

/* What a collective's shares go through. */
enum medium {
    MEDIUM_MPI,    /* from a CPU's memory; shares may be uneven, and lie anywhere */
    MEDIUM_WINDOW, /* memory that the whole group shares */
    MEDIUM_NCCL,   /* shares must be equal, and lie in order */
    MEDIUM_PINNED, /* MPI, from a GPU; all is staged in the host's memory */
};

/* The one that plans reckon with. */
static inline enum medium medium_of(enum device device)
{
    return device == DEVICE_CUDA ? MEDIUM_NCCL : MEDIUM_MPI;
}

/* `largest` is the largest binding that it will be sent under. */
struct bucket bucket_of_move(struct arena *arena, const struct move *move, struct binding largest);
/* Whether the other's moves could be added to the bucket's. */
bool buckets_match(const struct bucket *bucket, const struct bucket *other);

/* The ranks that make a collective together. */
int bucket_group_size(const struct bucket *bucket);

/* Elements of a share, in the group of the rank at `at`: of a tensor that travels alone, the room
 * that it takes beside others, and of a whole bucket. */
int64_t move_share(const struct move *move, enum collective kind, struct binding binding,
                   struct mesh_point at);
int64_t padded_share(int64_t share, enum dtype dtype);
int64_t bucket_share(const struct bucket *bucket, struct binding binding, struct mesh_point at);

/* Whether the library adds up the addends. If not, they are exchanged, and then summed in the order
 * of the mesh, which gives the box exchange's bits. */
bool library_sums(const struct bucket *bucket, enum medium medium);

/* Enough for this binding and every smaller one. `at` is in the destination mesh. A window and
 * pinned memory take the staging's place, so those two need none. */
int64_t bucket_staging_bytes(const struct bucket *bucket, enum medium medium,
                             struct binding largest, struct mesh_point at);

/* As move_volume. Its `rounds` are passes over the wires, so an all-reduce has two. */
struct volume bucket_volume(const struct bucket *bucket, enum medium medium,
                            struct binding binding);

#endif
