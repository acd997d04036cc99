/* flat_route.c: cuts each tensor into shares, and says where those lie before and after a call. */
#include "parallel/collectives/flat_route.h"

#include <stdlib.h>

/* One side of a tensor: the rank's piece, and the box of it that goes to, or comes from, each
 * member. For an all-reduce the piece is taken as flat. */
struct cut {
    struct box piece, *shares;
};

struct tensor_cuts {
    struct cut side[2]; /* by ROUTE_SOURCE and ROUTE_TARGET */
    int64_t offset;     /* in a share of the bucket */
};

struct builder {
    struct arena *arena, scratch;
    const struct bucket *bucket;
    struct route_options options;
    int size, own; /* of the group, and this rank's place in it */
    int64_t share;
    LIST(struct tensor_cuts) tensors;
    struct route route;
};

/* Where the members' shares lie for a call: in the one tensor itself, or else evenly spaced in the
 * staging. */
struct area {
    enum route_buffer buffer;
    int64_t offset, pitch;
    bool lacks_own; /* and the later ones move up */
};

static struct box share_box(const struct builder *b, const struct move *move, struct mesh_point at,
                            const struct box *piece, const struct placement *cutter, int member)
{
    const struct axes *axes = move->from_mesh->axes;

    if (b->bucket->collective == COLLECTIVE_ALL_REDUCE)
        return (struct box){.ndims = 1, .at = {even_piece(box_count(piece), b->size, member)}};

    struct box theirs = placement_box(cutter, move->shape, b->options.binding, axes,
                                      axes_point(axes, move_crossed_axes(move), at, member));
    return box_intersect(piece, &theirs);
}

static struct cut cut_side(struct builder *b, const struct move *move, struct mesh_point at,
                           const struct placement *own, const struct placement *other)
{
    struct cut cut = {
        .piece = placement_box(own, move->shape, b->options.binding, move->from_mesh->axes, at),
        .shares = NEW_ARRAY(&b->scratch, struct box, b->size)};

    if (b->bucket->collective == COLLECTIVE_ALL_REDUCE)
        cut.piece = box_whole(1, &(int64_t){box_count(&cut.piece)});
    for (int member = 0; member < b->size; member++)
        cut.shares[member] = share_box(b, move, at, &cut.piece, other, member);
    return cut;
}

static void cut_tensors(struct builder *b, struct mesh_point at)
{
    int64_t offset = 0;

    EACH (move, b->bucket->moves) {
        PUSH(&b->scratch, b->tensors,
             (struct tensor_cuts){.side = {cut_side(b, &move, at, &move.from, &move.to),
                                           cut_side(b, &move, at, &move.to, &move.from)},
                                  .offset = offset});
        offset += padded_share(move_share(&move, b->bucket->collective, b->options.binding, at),
                               move.dtype);
    }
}

/* Areas */

static bool is_usable_in_place(const struct builder *b, enum route_buffer side)
{
    const struct cut *cut = &b->tensors.at[0].side[side];
    enum medium medium = b->options.medium;

    if (b->tensors.count > 1 || medium == MEDIUM_WINDOW || medium == MEDIUM_PINNED)
        return false;
    for (int member = 0; member < b->size; member++) {
        const struct box *share = &cut->shares[member];
        bool is_in_line =
            box_count(share) == b->share && box_offset(&cut->piece, share) == member * b->share;

        if (!box_is_run(&cut->piece, share) || (medium == MEDIUM_NCCL && !is_in_line))
            return false;
    }
    return true;
}

static struct area take_staging(struct builder *b, bool lacks_own)
{
    struct area area = {.buffer = ROUTE_STAGING,
                        .offset = b->route.staging,
                        .pitch = b->share,
                        .lacks_own = lacks_own};

    b->route.staging += (b->size - lacks_own) * b->share;
    return area;
}

static struct area area_for(struct builder *b, enum route_buffer side)
{
    return is_usable_in_place(b, side) ? (struct area){.buffer = side} : take_staging(b, false);
}

static int64_t window_row(const struct builder *b)
{
    int64_t element = dtype_size(b->route.dtype);

    assert(element > 0);
    return b->options.row_bytes / element;
}

static struct area own_row(const struct builder *b)
{
    return (struct area){
        .buffer = ROUTE_STAGING, .offset = b->own * window_row(b), .pitch = b->share};
}

static struct area window_column(const struct builder *b, int column)
{
    return (struct area){
        .buffer = ROUTE_STAGING, .offset = column * b->share, .pitch = window_row(b)};
}

static int64_t start_in(const struct builder *b, struct area area, int member)
{
    return (member - (area.lacks_own && member > b->own)) * area.pitch;
}

/* Which shares an area holds. */
enum contents {
    ALL_SHARES,
    OTHERS_SHARES,
    OTHERS_ADDENDS, /* each of them an addend of this rank's own share */
};

/* A lone tensor's counts are exact, since a peer may use its own in place. */
static struct shares describe(struct builder *b, struct area area, enum route_buffer side,
                              enum contents contents)
{
    const struct cut *cut = &b->tensors.at[0].side[side];
    struct shares shares = {.buffer = area.buffer, .offset = area.offset};

    if (b->options.medium == MEDIUM_NCCL || b->options.medium == MEDIUM_WINDOW)
        return shares;

    int *starts = NEW_ARRAY(b->arena, int, b->size), *counts = NEW_ARRAY(b->arena, int, b->size);
    for (int member = 0; member < b->size; member++) {
        const struct box *share = &cut->shares[contents == OTHERS_ADDENDS ? b->own : member];

        if (contents == ALL_SHARES || member != b->own)
            counts[member] = (int)(b->tensors.count > 1 ? b->share : box_count(share));
        if (counts[member] > 0)
            starts[member] = (int)(area.buffer == ROUTE_STAGING ? start_in(b, area, member)
                                                                : box_offset(&cut->piece, share));
    }
    shares.starts = starts;
    shares.counts = counts;
    return shares;
}

/* Copies and sums */

static struct region in_tensor(const struct builder *b, int tensor, enum route_buffer side,
                               struct box box)
{
    return (struct region){.buffer = side,
                           .tensor = tensor,
                           .array = b->tensors.at[tensor].side[side].piece,
                           .box = box};
}

static struct region in_area(const struct builder *b, int tensor, struct area area, int member,
                             struct box box)
{
    if (area.buffer != ROUTE_STAGING)
        return in_tensor(b, tensor, area.buffer, box);
    return (struct region){.buffer = ROUTE_STAGING,
                           .offset = area.offset + start_in(b, area, member) +
                                     b->tensors.at[tensor].offset,
                           .array = box,
                           .box = box};
}

enum when { BEFORE_CALL, AFTER_CALL };

static void add_copy(struct builder *b, struct round *round, enum when when, struct region to,
                     struct region from)
{
    struct combination copy = {.target = to};

    if (box_count(&to.box) == 0)
        return;
    copy.terms.at = arena_copy(b->arena, &from, 1, sizeof from);
    copy.terms.count = copy.terms.capacity = 1;
    if (when == BEFORE_CALL)
        PUSH(b->arena, round->packs, copy);
    else
        PUSH(b->arena, round->combinations, copy);
}

/* A share, with where it starts in its tensor and in the staging. */
struct located_share {
    int member;
    int64_t count, in_tensor, in_staging;
    bool is_run;
};

typedef LIST(struct located_share) share_list;

static int by_place_in_tensor(const void *left, const void *right)
{
    const struct located_share *a = left, *b = right;

    return (a->in_tensor > b->in_tensor) - (a->in_tensor < b->in_tensor);
}

static share_list locate_shares(struct builder *b, int tensor, enum route_buffer side,
                                struct area area, enum contents contents)
{
    const struct cut *cut = &b->tensors.at[tensor].side[side];
    share_list shares = {0};

    for (int member = 0; member < b->size; member++) {
        const struct box *box = &cut->shares[member];

        if (box_count(box) > 0 && (contents == ALL_SHARES || member != b->own))
            PUSH(&b->scratch, shares,
                 (struct located_share){.member = member,
                                        .count = box_count(box),
                                        .in_tensor = box_offset(&cut->piece, box),
                                        .in_staging = in_area(b, tensor, area, member, *box).offset,
                                        .is_run = box_is_run(&cut->piece, box)});
    }
    if (shares.at)
        qsort(shares.at, (size_t)shares.count, sizeof *shares.at, by_place_in_tensor);
    return shares;
}

/* How many from the first are equal, adjacent in the tensor, and evenly spaced in the staging. */
static int count_rows(const struct located_share *first, int most)
{
    int rows = 1;

    for (const struct located_share *next = first + 1; rows < most; next++, rows++) {
        int64_t pitch = first[1].in_staging - first->in_staging;

        if (!first->is_run || !next->is_run || next->count != first->count || pitch <= 0 ||
            next->in_tensor != first->in_tensor + rows * first->count ||
            next->in_staging != first->in_staging + rows * pitch)
            break;
    }
    return rows;
}

/* Packs the sources' shares into the area, or unpacks the targets' from it. */
static void copy_shares(struct builder *b, struct round *round, enum route_buffer side,
                        struct area area, enum contents contents)
{
    for (int t = 0; t < b->tensors.count && area.buffer == ROUTE_STAGING; t++) {
        share_list shares = locate_shares(b, t, side, area, contents);

        for (int i = 0, rows; i < shares.count; i += rows) {
            const struct located_share *first = &shares.at[i];
            struct box box = b->tensors.at[t].side[side].shares[first->member];
            struct region own = in_tensor(b, t, side, box);
            struct region staged = in_area(b, t, area, first->member, box);

            rows = count_rows(first, shares.count - i);
            if (rows > 1) {
                own.offset = first->in_tensor;
                own.array = own.box = staged.box = box_whole(2, (int64_t[]){rows, first->count});
                staged.array =
                    box_whole(2, (int64_t[]){rows, first[1].in_staging - first->in_staging});
            }
            if (side == ROUTE_SOURCE)
                add_copy(b, round, BEFORE_CALL, staged, own);
            else
                add_copy(b, round, AFTER_CALL, own, staged);
        }
    }
}

static struct box own_share(const struct builder *b, int tensor)
{
    return b->tensors.at[tensor].side[ROUTE_TARGET].shares[b->own];
}

static void keep_own_shares(struct builder *b, struct round *round)
{
    for (int t = 0; t < b->tensors.count; t++)
        add_copy(b, round, AFTER_CALL, in_tensor(b, t, ROUTE_TARGET, own_share(b, t)),
                 in_tensor(b, t, ROUTE_SOURCE, own_share(b, t)));
}

static void sum_shares(struct builder *b, struct round *round, struct area received)
{
    for (int t = 0; t < b->tensors.count; t++) {
        struct box box = own_share(b, t);
        struct combination sum = {.target = in_tensor(b, t, ROUTE_TARGET, box)};

        if (box_count(&box) == 0)
            continue;
        sum.terms.at = NEW_ARRAY(b->arena, struct region, b->size);
        sum.terms.count = sum.terms.capacity = b->size;
        for (int member = 0; member < b->size; member++)
            sum.terms.at[member] = member == b->own ? in_tensor(b, t, ROUTE_SOURCE, box)
                                                    : in_area(b, t, received, member, box);
        PUSH(b->arena, round->combinations, sum);
    }
}

/* Rounds */

static struct round *add_round(struct builder *b, enum collective kind)
{
    struct round *round = &b->route.rounds[b->route.round_count++];

    round->call = (struct collective_call){.kind = kind, .count = b->share, .unit = 1};
    return round;
}

/* The rank's own shares come from that side. This is a route's last round, so it may use the
 * staging from its start again. */
static void add_all_gather(struct builder *b, enum route_buffer from)
{
    struct round *round = add_round(b, COLLECTIVE_ALL_GATHER);
    int64_t used_before = b->route.staging;

    b->route.staging = 0;

    struct area area =
        b->options.medium == MEDIUM_WINDOW ? window_column(b, 0) : area_for(b, ROUTE_TARGET);
    b->route.staging = MAX(b->route.staging, used_before);
    for (int t = 0; t < b->tensors.count; t++)
        add_copy(b, round, BEFORE_CALL, in_area(b, t, area, b->own, own_share(b, t)),
                 in_tensor(b, t, from, own_share(b, t)));
    round->call.received = describe(b, area, ROUTE_TARGET, ALL_SHARES);
    copy_shares(b, round, ROUTE_TARGET, area, OTHERS_SHARES);
    if (from == ROUTE_SOURCE && area.buffer == ROUTE_STAGING)
        keep_own_shares(b, round);
}

/* A rank's share for itself goes straight from the source, but NCCL writes that place too. */
static void add_all_to_all(struct builder *b)
{
    struct round *round = add_round(b, COLLECTIVE_ALL_TO_ALL);
    bool is_nccl = b->options.medium == MEDIUM_NCCL, sums = b->route.reduction != PENDING_NONE;
    enum contents copied = is_nccl && !sums ? ALL_SHARES : OTHERS_SHARES;
    struct area sent, received;

    if (b->options.medium == MEDIUM_WINDOW) {
        sent = own_row(b);
        received = window_column(b, b->own);
    } else {
        sent = area_for(b, ROUTE_SOURCE);
        received = sums ? take_staging(b, !is_nccl) : area_for(b, ROUTE_TARGET);
    }
    copy_shares(b, round, ROUTE_SOURCE, sent, copied);
    round->call.sent = describe(b, sent, ROUTE_SOURCE, OTHERS_SHARES);
    round->call.received =
        describe(b, received, ROUTE_TARGET, sums ? OTHERS_ADDENDS : OTHERS_SHARES);
    if (sums) {
        sum_shares(b, round, received);
        return;
    }
    copy_shares(b, round, ROUTE_TARGET, received, copied);
    if (!is_nccl)
        keep_own_shares(b, round);
}

static void add_reduce_scatter(struct builder *b)
{
    struct round *round = add_round(b, COLLECTIVE_REDUCE_SCATTER);
    struct area area = area_for(b, ROUTE_SOURCE);

    round->call.sent = describe(b, area, ROUTE_SOURCE, ALL_SHARES);
    round->call.received = (struct shares){.buffer = ROUTE_TARGET};
    if (area.buffer != ROUTE_STAGING)
        return;
    copy_shares(b, round, ROUTE_SOURCE, area, ALL_SHARES);
    round->call.received = (struct shares){.buffer = ROUTE_STAGING, .offset = b->own * b->share};
    for (int t = 0; t < b->tensors.count; t++)
        add_copy(b, round, AFTER_CALL, in_tensor(b, t, ROUTE_TARGET, own_share(b, t)),
                 in_area(b, t, area, b->own, own_share(b, t)));
}

/* Tensors are packed whole. Open MPI takes its ring only if the sums have a place of their own. */
static void add_all_reduce(struct builder *b)
{
    struct round *round = add_round(b, COLLECTIVE_ALL_REDUCE);
    struct collective_call *call = &round->call;

    if (b->tensors.count == 1 && b->options.medium == MEDIUM_NCCL) {
        call->count = box_count(&b->tensors.at[0].side[ROUTE_SOURCE].piece);
        call->sent.buffer = ROUTE_SOURCE;
        call->received.buffer = ROUTE_TARGET;
        return;
    }

    struct area addends = take_staging(b, false);
    struct area sums = b->options.medium == MEDIUM_PINNED ? take_staging(b, false) : addends;
    call->count = b->size * b->share;
    call->sent = (struct shares){.buffer = ROUTE_STAGING, .offset = addends.offset};
    call->received = (struct shares){.buffer = ROUTE_STAGING, .offset = sums.offset};
    for (int t = 0; t < b->tensors.count; t++) {
        struct box whole = b->tensors.at[t].side[ROUTE_SOURCE].piece;

        b->tensors.at[t].offset *= b->size;
        add_copy(b, round, BEFORE_CALL, in_area(b, t, addends, 0, whole),
                 in_tensor(b, t, ROUTE_SOURCE, whole));
        add_copy(b, round, AFTER_CALL, in_tensor(b, t, ROUTE_TARGET, whole),
                 in_area(b, t, sums, 0, whole));
    }
}

static void add_rounds(struct builder *b)
{
    enum collective kind = b->bucket->collective;

    assert(b->tensors.at);
    if (library_sums(b->bucket, b->options.medium)) {
        (kind == COLLECTIVE_ALL_REDUCE ? add_all_reduce : add_reduce_scatter)(b);
        return;
    }
    if (kind != COLLECTIVE_ALL_GATHER)
        add_all_to_all(b);
    if (kind == COLLECTIVE_ALL_GATHER || kind == COLLECTIVE_ALL_REDUCE)
        add_all_gather(b, kind == COLLECTIVE_ALL_GATHER ? ROUTE_SOURCE : ROUTE_TARGET);
}

struct route bucket_route(struct arena *arena, const struct bucket *bucket,
                          struct route_options options, int rank)
{
    const struct move *move = bucket->moves.at;
    const struct mesh *mesh = move->from_mesh;

    if (!bucket->collective)
        return route_build(arena, move, options.binding, rank);

    struct mesh_point at = mesh_coordinates(mesh, mesh_index_of(mesh, rank));
    struct builder b = {.arena = arena,
                        .bucket = bucket,
                        .options = options,
                        .size = bucket_group_size(bucket),
                        .own = axes_index(mesh->axes, move_crossed_axes(move), at),
                        .share = bucket_share(bucket, options.binding, at),
                        .route = {.dtype = move->dtype, .reduction = move_reduction(move)}};
    if (b.share > 0) {
        cut_tensors(&b, at);
        add_rounds(&b);
    }
    b.route.round_count = MAX(b.route.round_count, 1);
    arena_free(&b.scratch);
    return b.route;
}
