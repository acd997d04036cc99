/* route.c: from two placements to the boxes that ranks exchange. */
#include "parallel/route.h"

#include <stdio.h>
#include <stdlib.h>

struct move move_of(const struct node *reshard, const struct layout *layout)
{
    const struct value *from = reshard->in[0], *to = reshard->out[0];

    return (struct move){&from->shape,
                         from->dtype,
                         layout_mesh(layout, from->stage),
                         layout_mesh(layout, to->stage),
                         from->placement,
                         to->placement};
}

/* Whether nothing crosses this axis, so that ranks deal only with their own coordinate. */
static bool axis_is_kept(const struct move *move, int axis)
{
    return move->from_mesh == move->to_mesh &&
           axis_placement_equal(move->from.on[axis], move->to.on[axis]) &&
           !placement_is_inner(&move->from, move->shape, axis) &&
           !placement_is_inner(&move->to, move->shape, axis);
}

static bool axis_is_reduced(const struct move *move, int axis)
{
    return move->from.on[axis].pending && !axis_is_kept(move, axis);
}

/* The axis, if the move is an all-reduce over one and nothing else; or -1. */
static int all_reduce_axis(const struct move *move)
{
    for (int axis = 0; axis < AXES; axis++)
        if (axis_is_reduced(move, axis) && !move->from.on[axis].split &&
            axis_placement_equal(move->to.on[axis], REPLICATED) &&
            axis_is_kept(move, AXES - 1 - axis))
            return axis;
    return -1;
}

struct router {
    struct arena *arena, scratch;
    const struct move *move;
    struct binding binding;
    int rank;
    struct box *held; /* by index in the source mesh */
    int64_t staged;   /* elements of staging given out */
    struct round *round;
};

static int index_in(const struct mesh *mesh, int rank)
{
    for (int i = 0; i < mesh->size; i++)
        if (mesh->ranks[i] == rank)
            return i;
    return -1;
}

static bool may_meet(const struct move *move, struct mesh_point from, struct mesh_point to)
{
    for (int axis = 0; axis < AXES; axis++)
        if (from.on[axis] != to.on[axis] && axis_is_kept(move, axis))
            return false;
    return true;
}

/* The part of its piece that a destination must receive. Where a whole value becomes a partial
 * sum, one holder takes it and the others keep zeros; a partial maximum goes to all. */
static struct box needed_box(const struct router *r, struct mesh_point at)
{
    const struct move *move = r->move;
    struct placement one_owner = move->to;

    for (int axis = 0; axis < AXES; axis++) {
        bool zeros = move->to.on[axis].pending == PENDING_SUM && !axis_is_kept(move, axis);

        one_owner.on[axis].pending = zeros ? PENDING_NONE : PENDING_SUM;
    }
    return placement_owned_box(&one_owner, move->shape, r->binding, move->to_mesh->degrees, at);
}

/* One destination rank, and the sources that hold something it needs. */
struct delivery {
    int index; /* in the destination mesh */
    struct mesh_point at;
    struct box piece, needed;
    LIST(int) sources;
};

/* Which addend a source holds. All the replicas of one addend get the same number. */
static int addend_of(const struct move *move, int source)
{
    struct mesh_point at = mesh_coordinates(move->from_mesh, source);
    int addend = 0;

    for (int axis = 0; axis < AXES; axis++)
        if (axis_is_reduced(move, axis))
            addend = addend * move->from_mesh->degrees.on[axis] + at.on[axis];
    return addend;
}

/* 0 for the source with the destination's own coordinates, which spreads the senders. */
static int distance(const struct move *move, int source, struct mesh_point to)
{
    struct mesh_point from = mesh_coordinates(move->from_mesh, source);
    int total = 0;

    for (int axis = 0; axis < AXES; axis++) {
        int degree = move->from_mesh->degrees.on[axis];

        total = total * degree + (from.on[axis] + degree - to.on[axis] % degree) % degree;
    }
    return total;
}

static void receive_cell(struct router *r, const struct delivery *d, const struct box *cell,
                         const int *senders, int count)
{
    const int *ranks = r->move->from_mesh->ranks;
    struct combination combination = {.target = {ROUTE_TARGET, 0, d->piece, *cell}};

    if (count == 1 && ranks[senders[0]] != r->rank) {
        PUSH(r->arena, r->round->receives, (struct message){ranks[senders[0]], combination.target});
        return;
    }
    for (int i = 0; i < count; i++) {
        struct region term = {ROUTE_SOURCE, 0, r->held[senders[i]], *cell};

        if (ranks[senders[i]] != r->rank) {
            term = (struct region){ROUTE_STAGING, r->staged, *cell, *cell};
            r->staged += box_count(cell);
            PUSH(r->arena, r->round->receives, (struct message){ranks[senders[i]], term});
        }
        PUSH(r->arena, combination.terms, term);
    }
    PUSH(r->arena, r->round->combinations, combination);
}

static void route_cell(struct router *r, const struct delivery *d, const struct box *cell,
                       int *senders)
{
    const struct move *move = r->move;
    int receiver = move->to_mesh->ranks[d->index], count = 0;

    EACH (source, d->sources) {
        int i = 0;

        if (!box_contains(&r->held[source], cell))
            continue;
        while (i < count && addend_of(move, senders[i]) != addend_of(move, source))
            i++;
        if (i == count)
            senders[count++] = source;
        else if (distance(move, source, d->at) < distance(move, senders[i], d->at))
            senders[i] = source;
    }
    assert(count > 0);
    if (receiver == r->rank) {
        receive_cell(r, d, cell, senders, count);
        return;
    }
    for (int i = 0; i < count; i++)
        if (move->from_mesh->ranks[senders[i]] == r->rank)
            PUSH(r->arena, r->round->sends,
                 (struct message){receiver, {ROUTE_SOURCE, 0, r->held[senders[i]], *cell}});
}

/* Cuts dimension `dim` of the cell at every edge of a source's box, and then the later ones. */
static void route_cells(struct router *r, const struct delivery *d, struct box cell, int dim,
                        int *senders)
{
    if (dim == cell.ndims) {
        route_cell(r, d, &cell, senders);
        return;
    }
    for (struct range rest = cell.at[dim]; rest.begin < rest.end; rest.begin = cell.at[dim].end) {
        cell.at[dim] = rest;
        EACH (source, d->sources) {
            struct range held = r->held[source].at[dim];

            if (held.end > rest.begin)
                cell.at[dim].end =
                    MIN(cell.at[dim].end, held.begin > rest.begin ? held.begin : held.end);
        }
        route_cells(r, d, cell, dim + 1, senders);
    }
}

static bool overlaps(const struct box *a, const struct box *b)
{
    struct box both = box_intersect(a, b);

    return box_count(&both) > 0;
}

static void route_delivery(struct router *r, int index, int own_source)
{
    const struct move *move = r->move;
    struct delivery d = {.index = index, .at = mesh_coordinates(move->to_mesh, index)};
    bool receives = move->to_mesh->ranks[index] == r->rank;

    if (!receives &&
        (own_source < 0 || !may_meet(move, mesh_coordinates(move->from_mesh, own_source), d.at)))
        return;
    d.piece = placement_box(&move->to, move->shape, r->binding, move->to_mesh->degrees, d.at);
    d.needed = needed_box(r, d.at);
    if (receives && box_count(&d.needed) < box_count(&d.piece)) {
        struct combination zeros = {.target = {ROUTE_TARGET, 0, d.piece, d.piece}};

        /* What is needed of an overlapping range is its end. */
        for (int dim = 0; box_count(&d.needed) > 0 && dim < d.piece.ndims; dim++)
            if (d.needed.at[dim].begin > d.piece.at[dim].begin)
                zeros.target.box.at[dim].end = d.needed.at[dim].begin;
        PUSH(r->arena, r->round->combinations, zeros);
    }
    if (box_count(&d.needed) == 0 || (!receives && !overlaps(&r->held[own_source], &d.needed)))
        return;
    for (int source = 0; source < move->from_mesh->size; source++)
        if (overlaps(&r->held[source], &d.needed) &&
            may_meet(move, mesh_coordinates(move->from_mesh, source), d.at))
            PUSH(&r->scratch, d.sources, source);
    route_cells(r, &d, d.needed, 0, NEW_ARRAY(&r->scratch, int, d.sources.count));
}

static void route_exchange(struct router *r)
{
    const struct move *move = r->move;
    const struct mesh *from = move->from_mesh;
    int own_source = index_in(from, r->rank);

    r->held = NEW_ARRAY(&r->scratch, struct box, from->size);
    for (int i = 0; i < from->size; i++)
        r->held[i] = placement_box(&move->from, move->shape, r->binding, from->degrees,
                                   mesh_coordinates(from, i));
    for (int i = 0; i < move->to_mesh->size; i++)
        route_delivery(r, i, own_source);
}

/* Each rank sums one slice of the flat piece, and then hands that slice to the others. */
static void route_all_reduce(struct router *r, int axis, struct round rounds[2])
{
    const struct mesh *mesh = r->move->from_mesh;
    struct mesh_point at = mesh_coordinates(mesh, index_in(mesh, r->rank)), peer_at = at;
    struct box piece = placement_box(&r->move->from, r->move->shape, r->binding, mesh->degrees, at);
    int64_t count = box_count(&piece);
    int degree = mesh->degrees.on[axis];
    struct box flat = box_whole(1, &count), own = {1, {even_piece(count, degree, at.on[axis])}};
    struct combination sum = {.target = {ROUTE_TARGET, 0, flat, own}};

    for (peer_at.on[axis] = 0; peer_at.on[axis] < degree; peer_at.on[axis]++) {
        struct box theirs = {1, {even_piece(count, degree, peer_at.on[axis])}};
        struct region term = {ROUTE_SOURCE, 0, flat, own};
        int peer = mesh_rank(mesh, peer_at);

        if (peer != r->rank && box_count(&theirs) > 0) {
            PUSH(r->arena, rounds[0].sends,
                 (struct message){peer, {ROUTE_SOURCE, 0, flat, theirs}});
            PUSH(r->arena, rounds[1].receives,
                 (struct message){peer, {ROUTE_TARGET, 0, flat, theirs}});
        }
        if (peer != r->rank && box_count(&own) > 0) {
            term = (struct region){ROUTE_STAGING, r->staged, own, own};
            r->staged += box_count(&own);
            PUSH(r->arena, rounds[0].receives, (struct message){peer, term});
            PUSH(r->arena, rounds[1].sends, (struct message){peer, sum.target});
        }
        PUSH(r->arena, sum.terms, term);
    }
    PUSH(r->arena, rounds[0].combinations, sum);
}

struct route route_build(struct arena *arena, const struct move *move, struct binding binding,
                         int rank)
{
    struct route route = {.dtype = move->dtype};
    struct router r = {arena, {0}, move, binding, rank, .round = route.rounds};
    int axis = all_reduce_axis(move);

    for (int a = 0; a < AXES; a++)
        if (axis_is_reduced(move, a))
            route.reduction = move->from.on[a].pending;
    route.round_count = axis >= 0 ? 2 : 1;
    if (axis >= 0)
        route_all_reduce(&r, axis, route.rounds);
    else
        route_exchange(&r);
    arena_free(&r.scratch);
    return route;
}

int64_t route_sent_bytes(const struct route *route)
{
    int64_t elements = 0;

    for (int i = 0; i < route->round_count; i++)
        EACH (send, route->rounds[i].sends)
            elements += box_count(&send.region.box);
    return elements * dtype_size(route->dtype);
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

int64_t move_staging_bytes(const struct move *move, struct binding binding, struct mesh_point at)
{
    struct box piece = placement_box(&move->to, move->shape, binding, move->to_mesh->degrees, at);
    int64_t count = box_count(&piece), addends = 1;
    bool holds_one = move->from_mesh == move->to_mesh;

    for (int axis = 0; axis < AXES; axis++) {
        const struct axis_placement *on = &move->from.on[axis];

        if (axis_is_reduced(move, axis))
            addends *= most_holders(on, move->from_mesh->degrees.on[axis]);
        holds_one &= !on->split || axis_is_kept(move, axis);
    }
    if (all_reduce_axis(move) >= 0)
        count = ceil_div(count, addends);
    return addends == 1 ? 0 : (addends - holds_one) * count * dtype_size(move->dtype);
}

static const char *axis_verb(const struct move *move, int axis)
{
    const struct axis_placement *from = &move->from.on[axis], *to = &move->to.on[axis];

    if (from->pending)
        return to->split && !from->split ? "reduce-scatter" : "all-reduce";
    if (from->split)
        return to->split ? "all-to-all" : "all-gather";
    return to->split ? "slice" : "to-partial";
}

struct label move_describe(const struct move *move)
{
    struct label label = {"send"};
    size_t used = 0;

    for (int axis = 0; axis < AXES && move->from_mesh == move->to_mesh; axis++)
        if (!axis_placement_equal(move->from.on[axis], move->to.on[axis]))
            used += (size_t)snprintf(label.text + used, sizeof label.text - used, "%s%s over %s",
                                     used ? ", " : "", axis_verb(move, axis), axis_name(axis));
    return label;
}
