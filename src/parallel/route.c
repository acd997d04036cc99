/* route.c: from two placements to the boxes that ranks exchange. */
#include "parallel/route.h"

#include <stdlib.h>

static bool is_all_reduce(const struct move *move)
{
    return move_collective(move) == COLLECTIVE_ALL_REDUCE;
}

static bool splits_dim(const struct placement *placement, int dim)
{
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (placement->on[axis].split && placement->on[axis].dim == dim)
            return true;
    return false;
}

/* A placement whose owned boxes are what the destinations must receive. Where a value becomes a
 * partial sum, one holder takes each element and the others keep zeros: the rank that has it, if
 * the value was split, and else the first. A partial maximum goes to all. */
static struct placement receivers(const struct move *move)
{
    struct placement owners = move->to;
    axis_set crossed = placement_is_pending(&move->to) ? move_crossed_axes(move) : 0;

    for (int axis = 0; axis < move->from_mesh->axes->count; axis++) {
        const struct axis_placement *from = &move->from.on[axis], *to = &move->to.on[axis];

        if (to->pending != PENDING_SUM || !axis_in(crossed, axis))
            owners.on[axis].pending = PENDING_SUM;
        else if (from->split && !from->pending && !to->split && move->from_mesh == move->to_mesh &&
                 !splits_dim(&move->to, from->dim))
            owners.on[axis] = *from;
        else
            owners.on[axis].pending = PENDING_NONE;
    }
    return owners;
}

/* A rank of the source mesh. All the replicas of one addend have the same number. */
struct holder {
    int rank, addend;
    struct mesh_point at;
    struct box box;
};

typedef LIST(const struct holder *) holder_list;

struct router {
    struct arena *arena, scratch;
    const struct move *move;
    struct binding binding;
    int rank;
    bool sends_only;
    axis_set unpaired, reduced;
    struct placement receivers;
    int64_t staged; /* elements of staging given out */
    struct round *round;

    holder_list holders;           /* those that this rank may meet, by rising addend */
    const struct holder *own;      /* NULL if this rank is not in the source mesh */
    holder_list replicas;          /* those with some of the same addend's same elements */
    LIST(int64_t) edges[MAX_DIMS]; /* of the holders' boxes, rising: they cut out the cells */
};

static int by_addend(const void *left, const void *right)
{
    const struct holder *const *a = left, *const *b = right;

    return (*a)->addend - (*b)->addend;
}

static int rising(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

    return (a > b) - (a < b);
}

static bool overlaps(const struct box *a, const struct box *b)
{
    struct box both = box_intersect(a, b);

    return box_count(&both) > 0;
}

static void survey_holders(struct router *r, struct mesh_point own_at)
{
    const struct move *move = r->move;
    const struct mesh *mesh = move->from_mesh;
    int peers = axes_size(mesh->axes, r->unpaired);
    struct holder *all = NEW_ARRAY(&r->scratch, struct holder, peers);

    for (int i = 0; i < peers; i++) {
        struct mesh_point at = axes_point(mesh->axes, r->unpaired, own_at, i);

        all[i] = (struct holder){
            .rank = mesh_rank(mesh, at),
            .addend = axes_index(mesh->axes, r->reduced, at),
            .at = at,
            .box = placement_box(&move->from, move->shape, r->binding, mesh->axes, at),
        };
        PUSH(&r->scratch, r->holders, &all[i]);
        for (int d = 0; d < move->shape->ndims; d++) {
            PUSH(&r->scratch, r->edges[d], all[i].box.at[d].begin);
            PUSH(&r->scratch, r->edges[d], all[i].box.at[d].end);
        }
        if (all[i].rank == r->rank)
            r->own = &all[i];
    }
    assert(r->holders.at);
    qsort(r->holders.at, (size_t)r->holders.count, sizeof *r->holders.at, by_addend);
    for (int d = 0; d < MAX_DIMS && r->edges[d].at; d++)
        qsort(r->edges[d].at, (size_t)r->edges[d].count, sizeof(int64_t), rising);
    EACH (holder, r->holders)
        if (r->own && holder->addend == r->own->addend && overlaps(&holder->box, &r->own->box))
            PUSH(&r->scratch, r->replicas, holder);
}

/* The first edge after `position`, which is inside the tensor. */
static int64_t next_edge(const struct router *r, int dim, int64_t position)
{
    int low = 0, high = r->edges[dim].count - 1;

    while (low < high) {
        int middle = (low + high) / 2;

        if (r->edges[dim].at[middle] <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return r->edges[dim].at[low];
}

/* 0 for the holder with the destination's own coordinates, which spreads the senders. */
static int distance(const struct move *move, const struct holder *holder, struct mesh_point to)
{
    int total = 0;

    for (int axis = 0; axis < move->from_mesh->axes->count; axis++) {
        int degree = move->from_mesh->axes->at[axis].degree;

        total = total * degree + (holder->at.on[axis] + degree - to.on[axis] % degree) % degree;
    }
    return total;
}

struct destination {
    int rank;
    struct mesh_point at;
    struct box piece;
};

static struct region region_of(enum route_buffer buffer, struct box array, struct box box)
{
    return (struct region){.buffer = buffer, .array = array, .box = box};
}

static struct region stage_region(struct router *r, struct box box)
{
    struct region region = {.buffer = ROUTE_STAGING, .offset = r->staged, .array = box, .box = box};

    r->staged += box_count(&box);
    return region;
}

static void send_cell(struct router *r, const struct destination *to, const struct box *cell)
{
    int own_distance = distance(r->move, r->own, to->at);

    EACH (replica, r->replicas)
        if (distance(r->move, replica, to->at) < own_distance && box_contains(&replica->box, cell))
            return;
    PUSH(r->arena, r->round->sends,
         (struct message){.peer = to->rank, .region = region_of(ROUTE_SOURCE, r->own->box, *cell)});
}

/* The nearest holder of each addend. */
static holder_list senders_of(struct router *r, const struct destination *to,
                              const struct box *cell)
{
    holder_list senders = {0};

    EACH (holder, r->holders) {
        if (!box_contains(&holder->box, cell))
            continue;

        const struct holder **last = senders.count ? &senders.at[senders.count - 1] : NULL;
        if (!last || (*last)->addend != holder->addend)
            PUSH(&r->scratch, senders, holder);
        else if (distance(r->move, holder, to->at) < distance(r->move, *last, to->at))
            *last = holder;
    }
    assert(senders.count > 0);
    return senders;
}

static void receive_cell(struct router *r, const struct destination *to, const struct box *cell)
{
    struct combination combination = {.target = region_of(ROUTE_TARGET, to->piece, *cell)};
    holder_list senders = senders_of(r, to, cell);

    if (senders.count == 1 && senders.at[0] != r->own) {
        PUSH(r->arena, r->round->receives,
             (struct message){.peer = senders.at[0]->rank, .region = combination.target});
        return;
    }
    EACH (sender, senders) {
        struct region term = region_of(ROUTE_SOURCE, sender->box, *cell);

        if (sender != r->own) {
            term = stage_region(r, *cell);
            PUSH(r->arena, r->round->receives,
                 (struct message){.peer = sender->rank, .region = term});
        }
        PUSH(r->arena, combination.terms, term);
    }
    PUSH(r->arena, r->round->combinations, combination);
}

/* Cuts dimension `dim` of the box at every edge, and then the later ones. */
static void route_cells(struct router *r, const struct destination *to, struct box box, int dim)
{
    if (dim == box.ndims) {
        (to->rank == r->rank ? receive_cell : send_cell)(r, to, &box);
        return;
    }
    for (struct range rest = box.at[dim]; rest.begin < rest.end; rest.begin = box.at[dim].end) {
        box.at[dim] = (struct range){rest.begin, MIN(next_edge(r, dim, rest.begin), rest.end)};
        route_cells(r, to, box, dim + 1);
    }
}

static void fill_with_zeros(struct router *r, struct box piece, struct box part)
{
    if (box_count(&part) > 0)
        PUSH(r->arena, r->round->combinations,
             (struct combination){.target = region_of(ROUTE_TARGET, piece, part)});
}

static void receive_piece(struct router *r, struct destination to, const struct box *needed)
{
    const struct move *move = r->move;

    to.piece = placement_box(&move->to, move->shape, r->binding, move->to_mesh->axes, to.at);
    if (box_count(needed) == 0) {
        fill_with_zeros(r, to.piece, to.piece);
        return;
    }

    /* What is not needed lies before and after it, in one dimension after another. */
    struct box rest = to.piece;
    for (int dim = 0; dim < rest.ndims; dim++) {
        rest.at[dim] = (struct range){to.piece.at[dim].begin, needed->at[dim].begin};
        fill_with_zeros(r, to.piece, rest);
        rest.at[dim] = (struct range){needed->at[dim].end, to.piece.at[dim].end};
        fill_with_zeros(r, to.piece, rest);
        rest.at[dim] = needed->at[dim];
    }
    route_cells(r, &to, *needed, 0);
}

static void route_exchange(struct router *r)
{
    const struct mesh *mesh = r->move->to_mesh;
    const struct mesh *own_mesh = mesh_index_of(mesh, r->rank) >= 0 ? mesh : r->move->from_mesh;
    int own_index = mesh_index_of(own_mesh, r->rank);
    struct mesh_point own_at = mesh_coordinates(own_mesh, MAX(own_index, 0));

    r->unpaired = move_unpaired_axes(r->move);
    r->receivers = receivers(r->move);
    survey_holders(r, own_at);
    for (int i = 0, peers = axes_size(mesh->axes, r->unpaired); i < peers; i++) {
        struct mesh_point at = axes_point(mesh->axes, r->unpaired, own_at, i);
        struct destination to = {.rank = mesh_rank(mesh, at), .at = at};

        if (to.rank == r->rank ? r->sends_only : !r->own)
            continue;

        struct box needed =
            placement_owned_box(&r->receivers, r->move->shape, r->binding, mesh->axes, at);
        if (to.rank == r->rank)
            receive_piece(r, to, &needed);
        else if (box_count(&needed) > 0 && overlaps(&needed, &r->own->box))
            route_cells(r, &to, box_intersect(&needed, &r->own->box), 0);
    }
}

/* Each rank sums one slice of the flat piece, and then hands that slice to the others. */
static void route_all_reduce(struct router *r, int axis, struct round rounds[2])
{
    const struct mesh *mesh = r->move->from_mesh;
    struct mesh_point at = mesh_coordinates(mesh, mesh_index_of(mesh, r->rank)), other = at;
    struct box piece = placement_box(&r->move->from, r->move->shape, r->binding, mesh->axes, at);
    int64_t count = box_count(&piece);
    int degree = mesh->axes->at[axis].degree;
    struct box flat = box_whole(1, &count),
               own = {.ndims = 1, .at = {even_piece(count, degree, at.on[axis])}};
    struct combination sum = {.target = region_of(ROUTE_TARGET, flat, own)};

    for (other.on[axis] = 0; other.on[axis] < degree; other.on[axis]++) {
        struct box theirs = {.ndims = 1, .at = {even_piece(count, degree, other.on[axis])}};
        struct region term = region_of(ROUTE_SOURCE, flat, own);
        int peer = mesh_rank(mesh, other);

        if (peer != r->rank && box_count(&theirs) > 0) {
            PUSH(r->arena, rounds[0].sends,
                 (struct message){.peer = peer, .region = region_of(ROUTE_SOURCE, flat, theirs)});
            PUSH(r->arena, rounds[1].receives,
                 (struct message){.peer = peer, .region = region_of(ROUTE_TARGET, flat, theirs)});
        }
        if (peer != r->rank && box_count(&own) > 0) {
            term = stage_region(r, own);
            PUSH(r->arena, rounds[0].receives, (struct message){.peer = peer, .region = term});
            PUSH(r->arena, rounds[1].sends, (struct message){.peer = peer, .region = sum.target});
        }
        PUSH(r->arena, sum.terms, term);
    }
    PUSH(r->arena, rounds[0].combinations, sum);
}

static struct route build(struct router r)
{
    const struct move *move = r.move;
    struct route route = {.dtype = move->dtype,
                          .reduction = move_reduction(move),
                          .round_count = is_all_reduce(move) ? 2 : 1};

    r.reduced = move_reduced_axes(move);
    r.round = route.rounds;
    if (route.round_count == 2)
        route_all_reduce(&r, move_main_axis(move), route.rounds);
    else
        route_exchange(&r);
    arena_free(&r.scratch);
    return route;
}

struct route route_build(struct arena *arena, const struct move *move, struct binding binding,
                         int rank)
{
    return build((struct router){.arena = arena, .move = move, .binding = binding, .rank = rank});
}

struct sends move_sends(struct arena *arena, const struct move *move, struct binding binding,
                        int rank)
{
    struct route route = build((struct router){
        .arena = arena, .move = move, .binding = binding, .rank = rank, .sends_only = true});
    struct sends sends = {0};
    int64_t elements = 0;

    for (int i = 0; i < route.round_count; i++)
        EACH (send, route.rounds[i].sends) {
            elements += box_count(&send.region.box);
            PUSH(arena, sends.peers, send.peer);
        }
    sends.bytes =
        (elements - (int64_t)((double)elements * move->spare_share)) * dtype_size(move->dtype);
    return sends;
}

int64_t move_sent_bytes(const struct move *move, struct binding binding, int rank)
{
    struct arena arena = {0};
    int64_t bytes = move_sends(&arena, move, binding, rank).bytes;

    arena_free(&arena);
    return bytes;
}

/* The most ranks along the axis that hold one element. */
static int most_holders(const struct axis_placement *on, int degree)
{
    int most = 1;

    if (!on->split)
        return degree;
    for (int i = 0; on->ranges && i < degree; i++) {
        int holders = 0;

        for (int j = 0; j <= i; j++)
            holders += on->ranges->at[j].end > on->ranges->at[i].begin;
        most = MAX(most, holders);
    }
    return most;
}

static int64_t most_addends(const struct move *move)
{
    axis_set reduced = move_reduced_axes(move);
    int64_t addends = 1;

    for (int axis = 0; axis < move->from_mesh->axes->count; axis++)
        if (axis_in(reduced, axis))
            addends *= most_holders(&move->from.on[axis], move->from_mesh->axes->at[axis].degree);
    return addends;
}

struct volume move_volume(const struct move *move, struct binding binding)
{
    struct mesh_point origin = {0};
    struct placement owners = receivers(move);
    struct box from =
        placement_box(&move->from, move->shape, binding, move->from_mesh->axes, origin);
    struct box to = placement_box(&owners, move->shape, binding, move->to_mesh->axes, origin);
    struct box both = box_intersect(&from, &to);
    double element = (double)dtype_size(move->dtype) * (1 - move->spare_share);
    double addends = (double)most_addends(move);
    double piece = element * (double)box_count(&to);
    double own = move->from_mesh == move->to_mesh ? element * (double)box_count(&both) : 0;

    if (is_all_reduce(move))
        return (struct volume){.rounds = 2,
                               .received = 2 * (piece - piece / addends),
                               .summed = piece + piece / addends};
    if (addends > 1)
        return (struct volume){
            .rounds = 1, .received = addends * piece - own, .summed = (addends + 1) * piece};
    return (struct volume){.rounds = 1, .received = piece - own, .copied = 2 * own};
}

int64_t move_staging_bytes(const struct move *move, struct binding binding, struct mesh_point at)
{
    int64_t addends = most_addends(move);

    if (addends == 1)
        return 0;

    struct box piece = placement_box(&move->to, move->shape, binding, move->to_mesh->axes, at);
    int64_t count = box_count(&piece);
    axis_set crossed = move_crossed_axes(move);
    bool holds_one = move->from_mesh == move->to_mesh;
    for (int axis = 0; axis < move->from_mesh->axes->count; axis++)
        holds_one &= !move->from.on[axis].split || !axis_in(crossed, axis);
    if (is_all_reduce(move))
        count = ceil_div(count, addends);
    return (addends - holds_one) * count * dtype_size(move->dtype);
}
