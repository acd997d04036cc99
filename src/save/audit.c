/* audit.c: for a pair of ranks, one adds a checksum of what they share and the other subtracts it,
 * so a single sum over the ranks compares pieces of any shapes. */
#include "save/audit.h"

#include <math.h>
#include <xxhash.h>

#include "backend/host_view.h"

/* The update itself can overflow, after the gradient has been found finite. */
static int check_finite(const struct executor *e, int64_t step, struct error *err)
{
    const struct backend *backend = e->transfers.backend;

    EACH (kept, e->plan->graph->persistent) {
        struct tensor piece = executor_tensor(e, kept.value);
        bool is_state = kept.value != kept.parameter->master;

        if (piece.dtype == DTYPE_F32 && !kept.parameter->in_base &&
            !isfinite(backend->sum_squares(backend, piece.data, tensor_count(&piece))))
            return FAIL(err, NOWHERE,
                        "after step %" PRId64 " %s%s is not finite, so it was not saved; %s", step,
                        is_state ? "the optimizer's state of " : "", kept.parameter->name,
                        is_state ? "set optimizer.clip" : "lower optimizer.lr");
    }
    return 0;
}

/* The runs are those that are unbroken in both pieces, so both ranks cut the same ones. */
static uint64_t checksum_shared(const struct executor *e, const struct tensor *own,
                                const struct box *other)
{
    struct box shared = box_intersect(&own->box, other);
    struct host_view view = view_for_reading(e->transfers.backend, own->data, tensor_bytes(own));
    int64_t element = dtype_size(own->dtype);
    uint64_t checksum = 0;

    for (struct box_walk walk = box_walk_start(&shared, &own->box, other); box_walk_next(&walk);)
        checksum = XXH3_64bits_withSeed((const char *)view.data + walk.offset[0] * element,
                                        (size_t)(walk.length * element), checksum);
    view_close(&view);
    return checksum;
}

typedef LIST(struct mesh_point) point_list;

/* Adds the ranks that differ from `at` only on those axes. */
static void add_points(struct arena *arena, const struct axes *axes, axis_set set,
                       struct mesh_point at, point_list *points)
{
    for (int i = 0, count = axes_size(axes, set); i < count; i++)
        PUSH(arena, *points, axes_point(axes, set, at, i));
}

/* The other axes that split the same dimension as this one. */
static axis_set inner_axes(const struct placement *placement, int axis)
{
    axis_set inner = 0;

    for (int other = 0; other < MAX_AXES; other++)
        if (other != axis && placement->on[other].split &&
            placement->on[other].dim == placement->on[axis].dim)
            inner |= 1U << other;
    return inner;
}

/* Enough ranks to compare with that any two copies of an element are joined by a chain of pairs,
 * and few however many replicas there are: on an axis of replicas, the two next to this one; on one
 * with ranges, those that overlap its own. Inner axes cut unequal ranges in other places. */
static point_list witnesses(struct arena *arena, const struct axes *axes,
                            const struct placement *placement, struct mesh_point own)
{
    point_list points = {0};

    for (int axis = 0; axis < axes->count; axis++) {
        const struct ranges *ranges = placement->on[axis].ranges;
        struct mesh_point at = own;

        for (int side = -1; !placement->on[axis].split && side <= 1; side += 2) {
            at.on[axis] = own.on[axis] + side;
            if (at.on[axis] >= 0 && at.on[axis] < axes->at[axis].degree)
                PUSH(arena, points, at);
        }
        for (at.on[axis] = 0; ranges && at.on[axis] < ranges->count; at.on[axis]++) {
            struct range mine = ranges->at[own.on[axis]], theirs = ranges->at[at.on[axis]];
            bool are_equal = mine.begin == theirs.begin && mine.end == theirs.end;

            if (MAX(mine.begin, theirs.begin) < MIN(mine.end, theirs.end))
                add_points(arena, axes, are_equal ? 0 : inner_axes(placement, axis), at, &points);
        }
    }
    return points;
}

static const struct mesh *own_mesh(const struct executor *e)
{
    return &e->plan->layout.meshes[e->memplan->coords.mesh];
}

/* This rank's addend, over its pairs with those peers in which the lower rank is within `lower` and
 * the higher within `higher`. Terms have 32 bits, so that sums are exact. */
static double balance(const struct executor *e, const struct value *value, point_list peers,
                      struct range lower, struct range higher)
{
    struct rank_coords coords = e->memplan->coords;
    struct tensor own = executor_tensor(e, value);
    struct box last = {.ndims = -1}; /* most often every replica has the same piece */
    uint64_t checksum = 0;
    double sum = 0;

    if (tensor_count(&own) == 0)
        return 0;
    EACH (at, peers) {
        struct rank_coords peer = {
            .rank = mesh_rank(own_mesh(e), at), .mesh = coords.mesh, .at = at};
        struct box piece = plan_piece(e->plan, peer, value, layout_binding(&e->plan->layout));
        struct box shared = box_intersect(&own.box, &piece);
        int pair[] = {MIN(coords.rank, peer.rank), MAX(coords.rank, peer.rank)};

        if (peer.rank == coords.rank || box_count(&shared) == 0 || !range_holds(lower, pair[0]) ||
            !range_holds(higher, pair[1]))
            continue;
        if (!box_equal(&piece, &last))
            checksum = checksum_shared(e, &own, &piece);
        last = piece;

        double term = (uint32_t)XXH3_64bits_withSeed(pair, sizeof pair, checksum);
        sum += coords.rank < peer.rank ? term : -term;
    }
    return sum;
}

/* Halves the two ranges in turn, until each is one rank of the first of all pairs that disagree. */
static int name_pair(struct arena *arena, const struct executor *e, const struct value *value,
                     int64_t step, struct error *err)
{
    struct range ranks[] = {{0, comm_size(e->transfers.comm)}, {0, comm_size(e->transfers.comm)}};
    point_list peers = {0};

    add_points(arena, own_mesh(e)->axes, ALL_AXES, e->memplan->coords.at, &peers);
    for (struct range *side = ranks; side < ranks + COUNT(ranks); side++)
        while (range_size(*side) > 1) {
            int64_t end = side->end;

            side->end = (side->begin + end) / 2;

            double sum = balance(e, value, peers, ranks[0], ranks[1]);
            comm_sum(e->transfers.comm, &sum, 1, "compare replicas");
            if (sum == 0)
                *side = (struct range){side->end, end};
        }
    return FAIL(err, NOWHERE,
                "after step %" PRId64 " ranks %" PRId64 " and %" PRId64
                " hold different copies of %s, so it was not saved; check their nodes for faulty "
                "memory or unlike processors, and resume",
                step, ranks[0].begin, ranks[1].begin, value->name);
}

static double balance_of_witnesses(const struct executor *e, const struct value *value)
{
    struct arena scratch = {0};
    struct range all = {0, comm_size(e->transfers.comm)};
    point_list peers =
        witnesses(&scratch, own_mesh(e)->axes, &value->placement, e->memplan->coords.at);
    double sum = balance(e, value, peers, all, all);

    arena_free(&scratch);
    return sum;
}

static int compare_replicas(struct arena *arena, const struct executor *e, int64_t step,
                            struct error *err)
{
    const struct graph *graph = e->plan->graph;
    double *sums = NEW_ARRAY(arena, double, graph->persistent.count);

    EACH (kept, graph->persistent)
        if (!kept.parameter->in_base && plan_holds(e->plan, e->memplan->coords, kept.value))
            sums[kept_index] = balance_of_witnesses(e, persistent_bytes(kept));
    comm_sum(e->transfers.comm, sums, graph->persistent.count, "compare replicas");
    EACH (kept, graph->persistent)
        if (sums[kept_index] != 0)
            return name_pair(arena, e, persistent_bytes(kept), step, err);
    return 0;
}

int audit_weights(const struct executor *e, int64_t step, struct error *err)
{
    struct arena arena = {0};

    TRY(comm_agree(e->transfers.comm, check_finite(e, step, err), err, "check the weights"));

    int status = compare_replicas(&arena, e, step, err);
    arena_free(&arena);
    return status;
}
