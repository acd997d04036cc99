/* bucket.c: a bucket's sizes, found without its route, which takes longer on more ranks. */
#include "parallel/collectives/bucket.h"

#include <limits.h>

enum { SHARE_ALIGNMENT = 16 }; /* bytes; NCCL's kernels are fastest on multiples of it */

static int group_size(const struct move *move)
{
    return axes_size(move->from_mesh->axes, move_crossed_axes(move));
}

int bucket_group_size(const struct bucket *bucket)
{
    return group_size(bucket->moves.at);
}

static struct box piece_at(const struct move *move, const struct placement *placement,
                           struct binding binding, struct mesh_point at)
{
    return placement_box(placement, move->shape, binding, move->from_mesh->axes, at);
}

/* The group's first member has the largest pieces. */
int64_t move_share(const struct move *move, enum collective kind, struct binding binding,
                   struct mesh_point at)
{
    struct mesh_point first = axes_point(move->from_mesh->axes, move_crossed_axes(move), at, 0);
    struct box from = piece_at(move, &move->from, binding, first);

    if (kind == COLLECTIVE_ALL_REDUCE)
        return ceil_div(box_count(&from), group_size(move));

    struct box to = piece_at(move, &move->to, binding, first), both = box_intersect(&from, &to);
    return box_count(&both);
}

int64_t padded_share(int64_t share, enum dtype dtype)
{
    int64_t element = dtype_size(dtype);

    assert(element > 0);
    return round_up(share, SHARE_ALIGNMENT / element);
}

int64_t bucket_share(const struct bucket *bucket, struct binding binding, struct mesh_point at)
{
    int64_t total = 0;

    for (const struct move *move = bucket->moves.at; move < bucket->moves.at + bucket->moves.count;
         move++) {
        int64_t share = move_share(move, bucket->collective, binding, at);

        total += bucket->moves.count > 1 ? padded_share(share, move->dtype) : share;
    }
    return total;
}

/* MPI counts a collective's elements in an int. Ranges on other axes may give any rank the largest
 * piece, so those axes are taken not to split it. */
static bool is_countable(struct move move, enum collective kind, struct binding largest)
{
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (move.from.on[axis].ranges)
            move.from.on[axis] = move.to.on[axis] = REPLICATED;
    return move_share(&move, kind, largest, (struct mesh_point){0}) <= INT_MAX / group_size(&move);
}

struct bucket bucket_of_move(struct arena *arena, const struct move *move, struct binding largest)
{
    struct bucket bucket = {.collective = move_collective(move)};

    if (bucket.collective && !move->is_counted &&
        (dtype_size(move->dtype) == 0 || !is_countable(*move, bucket.collective, largest)))
        bucket.collective = COLLECTIVE_NONE;
    bucket.moves.at = arena_copy(arena, move, 1, sizeof *move);
    bucket.moves.count = bucket.moves.capacity = 1;
    return bucket;
}

bool buckets_match(const struct bucket *bucket, const struct bucket *other)
{
    const struct move *a = bucket->moves.at, *b = other->moves.at;

    return bucket->collective && bucket->collective == other->collective && a->dtype == b->dtype &&
           a->from_mesh == b->from_mesh && move_crossed_axes(a) == move_crossed_axes(b) &&
           move_reduction(a) == move_reduction(b);
}

/* The libraries would round 16-bit sums at every hop. Open MPI's non-blocking reduce-scatter takes
 * everything through the first rank, so from a CPU only an all-to-all is asked of it. Through
 * pinned memory it does the all-reduce, which gives a GPU the same calls with NCCL and without. */
bool library_sums(const struct bucket *bucket, enum medium medium)
{
    const struct move *move = bucket->moves.at;

    if (!bucket->collective || move->dtype != DTYPE_F32 || move_reduction(move) != PENDING_SUM)
        return false;
    return medium == MEDIUM_NCCL ||
           (medium == MEDIUM_PINNED && bucket->collective == COLLECTIVE_ALL_REDUCE);
}

/* A rank, and the bindings that something is asked for. */
struct situation {
    enum medium medium;
    struct mesh_point at;
    struct binding binding;
    bool or_smaller;
};

static bool divides_evenly(const struct move *move, const struct situation *s,
                           const struct box *piece, int dim)
{
    return (move->shape->kind[dim] == EXTENT_FIXED || !s->or_smaller) &&
           range_size(piece->at[dim]) % group_size(move) == 0;
}

/* Whether the library can surely use one side's tensor as it lies. */
static bool lies_flat(const struct bucket *bucket, enum route_buffer side,
                      const struct situation *s)
{
    enum medium medium = s->medium;
    const struct move *move = bucket->moves.at;
    const struct placement *cutter = side == ROUTE_SOURCE ? &move->to : &move->from;
    struct box piece =
        piece_at(move, side == ROUTE_SOURCE ? &move->from : &move->to, s->binding, s->at);
    axis_set crossed = move_crossed_axes(move);
    int main_axis = move_main_axis(move), dim = cutter->on[main_axis].dim;

    if (bucket->moves.count > 1)
        return false;
    if (bucket->collective == COLLECTIVE_ALL_REDUCE)
        return medium == MEDIUM_MPI || library_sums(bucket, medium) ||
               (piece.ndims > 0 && divides_evenly(move, s, &piece, piece.ndims - 1));
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (axis_in(crossed, axis) && cutter->on[axis].dim != dim)
            return false;
    for (int outer = 0; outer < dim; outer++)
        if (range_size(piece.at[outer]) > 1)
            return false;
    return medium == MEDIUM_MPI ||
           (bucket->collective != COLLECTIVE_ALL_TO_ALL && crossed == 1U << main_axis &&
            divides_evenly(move, s, &piece, dim));
}

/* How many of its two sides are packed or unpacked. An all-reduce's are the same side. */
static int staged_sides(const struct bucket *bucket, const struct situation *s)
{
    enum collective kind = bucket->collective;

    return (kind != COLLECTIVE_ALL_GATHER && !lies_flat(bucket, ROUTE_SOURCE, s)) +
           ((kind == COLLECTIVE_ALL_GATHER || kind == COLLECTIVE_ALL_TO_ALL) &&
            !lies_flat(bucket, ROUTE_TARGET, s));
}

int64_t bucket_staging_bytes(const struct bucket *bucket, enum medium medium,
                             struct binding largest, struct mesh_point at)
{
    const struct move *move = bucket->moves.at;

    if (!bucket->collective || move->is_counted)
        return move_staging_bytes(move, largest, at);

    struct situation s = {.medium = medium, .at = at, .binding = largest, .or_smaller = true};
    int64_t size = group_size(move), shares = size * staged_sides(bucket, &s);
    if (move_reduction(move) && !library_sums(bucket, medium))
        shares += size - (medium == MEDIUM_MPI);
    return shares * bucket_share(bucket, largest, at) * dtype_size(move->dtype);
}

struct volume bucket_volume(const struct bucket *bucket, enum medium medium, struct binding binding)
{
    const struct move *move = bucket->moves.at;
    const struct mesh_point first = {0};

    if (!bucket->collective || move->is_counted)
        return move_volume(move, binding);

    double size = group_size(move);
    double share = (double)(bucket_share(bucket, binding, first) * dtype_size(move->dtype));
    int rounds = bucket->collective == COLLECTIVE_ALL_REDUCE ? 2 : 1;
    int packings =
        rounds * staged_sides(bucket, &(struct situation){.medium = medium, .binding = binding});
    bool sums_here = move_reduction(move) && !library_sums(bucket, medium);
    return (struct volume){.rounds = rounds,
                           .received = rounds * (size - 1) * share,
                           .summed = sums_here ? (size + 1) * share : 0,
                           .copied = move_reduction(move) ? 0 : 2 * share,
                           .packed = packings * 2 * (size - 1) * share};
}
