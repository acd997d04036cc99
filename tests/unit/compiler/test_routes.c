/* test_routes.c: pairs of placements on random shapes and meshes, with all ranks' routes
 * played in one process. Values are small whole numbers, so sums are exact. The box exchange
 * is then the oracle for collectives, on values whose sums do depend on their order. */
#include "parallel/collectives/flat_route.h"
#include "unit/unit.h"

enum axis_kind {
    WHOLE,
    ROWS,
    COLUMNS,
    UNEVEN,
    OVERLAPPING,
    AMONG_HOLDERS,
    SUM,
    MAXIMUM,
    AXIS_KINDS
};
enum { MOST_MESH_RANKS = 18, MOST_TEST_RANKS = 2 * MOST_MESH_RANKS };

struct world {
    struct move move;
    struct binding binding;
    int ranks;
    struct route routes[MOST_TEST_RANKS];
    float *buffers[MOST_TEST_RANKS][ROUTE_BUFFERS];
    int64_t staging[MOST_TEST_RANKS]; /* elements */
};

static struct axis_placement draw_axis(struct fixture *f, enum axis_kind kind, int64_t columns,
                                       int degree)
{
    struct ranges *ranges = ranges_new(&f->arena, degree);
    struct axis_placement placement = {.pending = kind == SUM       ? PENDING_SUM
                                                  : kind == MAXIMUM ? PENDING_MAX
                                                                    : 0};

    for (int i = 0; i < degree; i++) {
        struct range before = i ? ranges->at[i - 1] : (struct range){0};
        int begin =
            kind == UNEVEN ? (int)before.end : draw_int(f, (int)before.begin, (int)before.end);

        ranges->at[i] = (struct range){
            begin, i == degree - 1 ? columns : draw_int(f, (int)before.end, (int)columns)};
    }
    if (kind >= ROWS && kind <= AMONG_HOLDERS)
        placement = split_along(kind == ROWS ? 0 : 2, columns, kind >= UNEVEN ? ranges : NULL);
    if (kind == AMONG_HOLDERS && ranges_overlap(placement.ranges))
        placement.pending = PENDING_SUM;
    return axis_placement_adapt(placement, degree);
}

/* `kinds` has a digit for each axis. False for what completion never makes: ranges on an inner
 * axis, or a pending sum on an outer one. */
static bool draw_placement(struct fixture *f, int kinds, const struct shape *shape,
                           const struct axes *axes, struct placement *p)
{
    for (int axis = 0; axis < axes->count; axis++, kinds /= AXIS_KINDS)
        p->on[axis] = draw_axis(f, (enum axis_kind)(kinds % AXIS_KINDS), shape->dim[2],
                                axes->at[axis].degree);
    for (int axis = 0; axis < axes->count; axis++)
        for (int outer = 0; outer < axes->count; outer++)
            if (axis_in(placement_outer_axes(p, shape, axes, axis), outer) &&
                (p->on[axis].ranges || p->on[outer].pending))
                return false;
    return true;
}

/* The first half of the axes are of samples, and the rest of weights. */
static struct mesh *draw_mesh(struct fixture *f, int axis_count, int first_rank)
{
    struct mesh *mesh = NEW(&f->arena, struct mesh);
    struct axes *axes = NEW(&f->arena, struct axes);

    do {
        *axes = (struct axes){0};
        for (int axis = 0; axis < axis_count; axis++)
            axes_append(
                axes, (struct axis){.name = "a",
                                    .role = axis < axis_count / 2 ? SPLITS_SAMPLES : SPLITS_WEIGHTS,
                                    .degree = draw_int(f, 1, 3)});
    } while (axes_size(axes, ALL_AXES) > MOST_MESH_RANKS);
    mesh->axes = axes;
    mesh->size = axes_size(axes, ALL_AXES);
    mesh->ranks = NEW_ARRAY(&f->arena, int, mesh->size);
    for (int i = 0; i < mesh->size; i++)
        mesh->ranks[i] = first_rank + mesh->size - 1 - i;
    return mesh;
}

/* A bucket's tensors are in the worlds from `w` on. */
static float *at(const struct world *w, int rank, const struct region *region, int64_t index)
{
    struct box element = region->box;

    for (int d = element.ndims - 1; d >= 0; d--) {
        element.at[d].begin += index % range_size(region->box.at[d]);
        index /= range_size(region->box.at[d]);
    }

    int64_t offset = region->offset + box_offset(&region->array, &element);
    assert_true(box_contains(&region->array, &region->box));
    assert_true(region->buffer != ROUTE_STAGING || offset < w->staging[rank]);
    return w[region->tensor].buffers[rank][region->buffer] + offset;
}

/* Between two ranks, messages match in order. */
static void deliver(const struct world *w, int round, int from, int to)
{
    const struct round *sender = &w->routes[from].rounds[round];
    int next = 0;

    EACH (receive, w->routes[to].rounds[round].receives) {
        if (receive.peer != from)
            continue;
        while (next < sender->sends.count && sender->sends.at[next].peer != to)
            next++;
        assert_true(next < sender->sends.count);

        const struct region *sent = &sender->sends.at[next++].region;
        assert_int_equal(box_count(&sent->box), box_count(&receive.region.box));
        for (int64_t i = 0; i < box_count(&sent->box); i++)
            *at(w, to, &receive.region, i) = *at(w, from, sent, i);
    }
    for (; next < sender->sends.count; next++)
        assert_int_not_equal(sender->sends.at[next].peer, to);
}

static void combine(const struct world *w, int rank, const struct combination *c)
{
    for (int64_t i = 0; i < box_count(&c->target.box); i++) {
        float total = 0;

        for (int t = 0; t < c->terms.count; t++) {
            float term = *at(w, rank, &c->terms.at[t], i);

            total = t && w->routes[rank].reduction == PENDING_MAX ? MAX(total, term) : total + term;
        }
        *at(w, rank, &c->target, i) = total;
    }
}

static struct region piece_at(const struct world *w, enum route_buffer side, int index)
{
    const struct mesh *mesh = side == ROUTE_SOURCE ? w->move.from_mesh : w->move.to_mesh;
    struct box piece =
        placement_box(side == ROUTE_SOURCE ? &w->move.from : &w->move.to, w->move.shape, w->binding,
                      mesh->axes, mesh_coordinates(mesh, index));

    return (struct region){.buffer = side, .array = piece, .box = piece};
}

static axis_set axes_pending(const struct placement *p, enum pending pending)
{
    axis_set set = 0;

    for (int axis = 0; axis < MAX_AXES; axis++)
        set |= (axis_set)(p->on[axis].pending == pending) << axis;
    return set;
}

/* What one element is, given the pieces on one side. Replicas of an addend must be equal.
 * With `fill`, the source's pieces get their values first. */
static float meaning(const struct world *w, enum route_buffer side, struct box element,
                     int64_t index, bool fill)
{
    const struct mesh *mesh = side == ROUTE_SOURCE ? w->move.from_mesh : w->move.to_mesh;
    const struct placement *p = side == ROUTE_SOURCE ? &w->move.from : &w->move.to;
    bool is_max = axes_pending(p, PENDING_MAX), seen[MOST_MESH_RANKS] = {0};
    float addends[MOST_MESH_RANKS], total = is_max ? -INFINITY : 0;

    for (int i = 0; i < mesh->size; i++) {
        struct region region = piece_at(w, side, i);
        int addend =
            axes_index(mesh->axes, ~axes_pending(p, PENDING_NONE), mesh_coordinates(mesh, i));

        if (!box_contains(&region.array, &element))
            continue;
        region.box = element;

        float *x = at(w, mesh->ranks[i], &region, 0);
        if (fill)
            *x = (float)((index * 7 + (int64_t)addend * 13) % 31 - 20);
        assert_true(isfinite(*x) && (!seen[addend] || addends[addend] == *x));
        if (!seen[addend])
            total = is_max ? MAX(total, *x) : total + *x;
        seen[addend] = true;
        addends[addend] = *x;
    }
    return total;
}

/* A GPU's communicator holds only the ranks along the axes that the move crosses. */
static void check_peers(const struct world *w, int rank)
{
    const struct mesh *mesh = w->move.from_mesh;
    axis_set others = ~move_crossed_axes(&w->move);

    for (int round = 0; mesh == w->move.to_mesh && round < w->routes[rank].round_count; round++)
        EACH (send, w->routes[rank].rounds[round].sends)
            assert_int_equal(
                axes_index(mesh->axes, others, mesh_coordinates(mesh, mesh_index_of(mesh, rank))),
                axes_index(mesh->axes, others,
                           mesh_coordinates(mesh, mesh_index_of(mesh, send.peer))));
}

static void allocate(struct fixture *f, struct world *w, int64_t count)
{
    const struct mesh *to = w->move.to_mesh;
    struct binding planned = {.samples = w->binding.samples + draw_int(f, 0, 2)};

    for (int i = 0; i < to->size; i++)
        w->staging[to->ranks[i]] =
            move_staging_bytes(&w->move, planned, mesh_coordinates(to, i)) / 4;
    for (int rank = 0; rank < w->ranks; rank++) {
        w->routes[rank] = route_build(&f->arena, &w->move, w->binding, rank);
        check_peers(w, rank);
        for (int b = 0; b < ROUTE_BUFFERS; b++) {
            int64_t size = b == ROUTE_STAGING ? w->staging[rank] : count;

            w->buffers[rank][b] = memset(NEW_ARRAY(&f->arena, float, size), 0xff, (size_t)size * 4);
        }
    }
}

static void play_exchange(const struct world *w)
{
    for (int round = 0; round < w->routes[0].round_count; round++) {
        for (int pair = 0; pair < w->ranks * w->ranks; pair++)
            deliver(w, round, pair / w->ranks, pair % w->ranks);
        for (int rank = 0; rank < w->ranks; rank++)
            EACH (combination, w->routes[rank].rounds[round].combinations)
                combine(w, rank, &combination);
    }
}

static void check_move(struct fixture *f, struct world *w)
{
    struct box whole = shape_bind(w->move.shape, w->binding), element;
    int64_t count = box_count(&whole), columns = whole.at[2].end;
    float *expected = NEW_ARRAY(&f->arena, float, count);

    allocate(f, w, count);
    for (int pass = 0; pass < 2; pass++) {
        for (int64_t i = 0; i < count; i++) {
            int64_t index[] = {i / columns / 2, i / columns % 2, i % columns};

            element = whole;
            for (int d = 0; d < 3; d++)
                element.at[d] = (struct range){index[d], index[d] + 1};
            if (pass == 0)
                expected[i] = meaning(w, ROUTE_SOURCE, element, i, true);
            else
                assert_near(meaning(w, ROUTE_TARGET, element, i, false), expected[i], 0);
        }
        if (pass == 0)
            play_exchange(w);
    }
}

static bool mixes_reductions(const struct move *move)
{
    return (axes_pending(&move->from, PENDING_SUM) || axes_pending(&move->to, PENDING_SUM)) &&
           (axes_pending(&move->from, PENDING_MAX) || axes_pending(&move->to, PENDING_MAX));
}

/* False if the draw is no valid move. */
static bool check_kinds(struct fixture *f, int axis_count, int from_kinds, int to_kinds,
                        bool between_meshes)
{
    struct shape shape = {.ndims = 3, .dim = {1, 2, draw_int(f, 1, 7)}, .kind = {EXTENT_SAMPLES}};
    const struct mesh *from = draw_mesh(f, axis_count, 0);
    const struct mesh *to = between_meshes ? draw_mesh(f, axis_count, from->size) : from;
    struct world w = {
        .move = {.shape = &shape, .dtype = DTYPE_F32, .from_mesh = from, .to_mesh = to},
        .binding = {.samples = draw_int(f, 0, 5)},
        .ranks = to->ranks[0] + 1,
    };

    if (!draw_placement(f, from_kinds, &shape, from->axes, &w.move.from) ||
        !draw_placement(f, to_kinds, &shape, to->axes, &w.move.to) || mixes_reductions(&w.move))
        return false;
    check_move(f, &w);
    return true;
}

TEST(every_pair_of_placements_keeps_the_value)
{
    enum { PLACEMENTS = AXIS_KINDS * AXIS_KINDS, DRAWS_PER_PAIR = 6 };
    int checked = 0;

    for (int draw = 0; draw < PLACEMENTS * PLACEMENTS * DRAWS_PER_PAIR; draw++) {
        int pair = draw / DRAWS_PER_PAIR;

        fixture_reset(f);
        f->draws = (uint64_t)draw << 10;
        checked += check_kinds(f, 2, pair / PLACEMENTS, pair % PLACEMENTS, draw % 2);
    }
    assert_true(checked > 15000);
}

/* Half the axes keep their kind, since ranks then meet fewer peers. */
TEST(moves_on_three_to_five_axes_keep_the_value)
{
    int checked = 0;

    for (int draw = 0; draw < 20000; draw++) {
        int axis_count = 3 + draw % 3, from = 0, to = 0;

        fixture_reset(f);
        f->draws = (uint64_t)draw << 10;
        for (int axis = 0; axis < axis_count; axis++) {
            int kind = draw_int(f, 0, AXIS_KINDS - 1);

            from = from * AXIS_KINDS + kind;
            to = to * AXIS_KINDS + (draw_int(f, 0, 1) ? kind : draw_int(f, 0, AXIS_KINDS - 1));
        }
        checked += check_kinds(f, axis_count, from, to, draw % 2);
    }
    assert_true(checked > 10000);
}

/* Collectives */

enum { MOST_TENSORS = 3 };

static int member_rank(const struct world *w, int rank, int member)
{
    const struct mesh *mesh = w->move.from_mesh;
    struct mesh_point own = mesh_coordinates(mesh, mesh_index_of(mesh, rank));

    return mesh_rank(mesh, axes_point(mesh->axes, move_crossed_axes(&w->move), own, member));
}

struct run {
    float *at;
    int64_t count;
};

/* As MPI takes a member's share if there are counts, and else as NCCL does. */
static struct run share_of(const struct world *w, int rank, const struct shares *shares,
                           int64_t count, int member)
{
    int64_t start = shares->offset + (shares->counts ? shares->starts[member] : member * count);

    count = shares->counts ? shares->counts[member] : count;
    assert_true(shares->buffer != ROUTE_STAGING || !count || start + count <= w->staging[rank]);
    return (struct run){w->buffers[rank][shares->buffer] + start, count};
}

/* What the library leaves for `rank` in the place of that member's share. It sums in the members'
 * order, so that even those bits are the oracle's. */
static float *library_result(struct fixture *f, const struct world *w, int round, int rank,
                             int member, int size)
{
    const struct collective_call *call = &w->routes[rank].rounds[round].call;
    bool sums = call->kind == COLLECTIVE_ALL_REDUCE || call->kind == COLLECTIVE_REDUCE_SCATTER;
    int64_t count = share_of(w, rank, &call->received, call->count, member).count;
    float *result = NEW_ARRAY(&f->arena, float, count);
    int own = 0;

    while (member_rank(w, rank, own) != rank)
        own++;
    for (int from = member; from < (sums ? size : member + 1); from++) {
        int peer = member_rank(w, rank, from);
        const struct collective_call *theirs = &w->routes[peer].rounds[round].call;
        struct run sent = call->kind == COLLECTIVE_ALL_GATHER
                              ? share_of(w, peer, &theirs->received, call->count, from)
                              : share_of(w, peer, &theirs->sent, call->count,
                                         call->kind == COLLECTIVE_ALL_REDUCE ? 0 : own);

        assert_true(theirs->kind == call->kind && theirs->count == call->count);
        assert_int_equal(sent.count, count);
        for (int64_t i = 0; i < count; i++)
            result[i] += sent.at[i];
    }
    return result;
}

static void play_call(struct fixture *f, const struct world *w, int round, int size)
{
    float *results[MOST_MESH_RANKS][MOST_MESH_RANKS];

    for (int writes = 0; writes < 2; writes++)
        for (int rank = 0; rank < w->ranks; rank++) {
            const struct collective_call *call = &w->routes[rank].rounds[round].call;
            bool has_shares =
                call->kind == COLLECTIVE_ALL_GATHER || call->kind == COLLECTIVE_ALL_TO_ALL;

            for (int member = 0; call->kind && member < (has_shares ? size : 1); member++) {
                struct run place = share_of(w, rank, &call->received, call->count, member);

                if (writes)
                    memcpy(place.at, results[rank][member], (size_t)place.count * sizeof(float));
                else
                    results[rank][member] = library_result(f, w, round, rank, member, size);
            }
        }
}

static float *poisoned(struct fixture *f, int64_t count)
{
    return memset(NEW_ARRAY(&f->arena, float, count), 0xff, (size_t)count * sizeof(float));
}

/* Gives it new memory for each round, which for a window is its whole group's. */
static void give_staging(struct fixture *f, struct world *w, enum medium medium)
{
    for (int rank = 0; rank < w->ranks; rank++)
        w->buffers[rank][ROUTE_STAGING] = poisoned(f, w->staging[rank]);
    for (int rank = 0; medium == MEDIUM_WINDOW && rank < w->ranks; rank++)
        w->buffers[rank][ROUTE_STAGING] = w->buffers[member_rank(w, rank, 0)][ROUTE_STAGING];
}

static void play_bucket(struct fixture *f, struct world *w, const struct bucket *bucket,
                        enum medium medium, struct binding planned)
{
    const struct mesh *mesh = w->move.from_mesh;
    int size = bucket_group_size(bucket);
    int64_t row = size * bucket_share(bucket, (struct binding){8, 8}, (struct mesh_point){0});
    struct route_options options = {.binding = w->binding, .medium = medium, .row_bytes = row * 4};

    for (int i = 0; i < mesh->size; i++) {
        int rank = mesh->ranks[i];

        w->routes[rank] = bucket_route(&f->arena, bucket, options, rank);
        w->staging[rank] =
            medium == MEDIUM_WINDOW ? size * row
            : medium == MEDIUM_PINNED
                ? w->routes[rank].staging
                : bucket_staging_bytes(bucket, medium, planned, mesh_coordinates(mesh, i)) / 4;
    }
    for (int round = 0; round < 2; round++) {
        give_staging(f, w, medium);
        for (int rank = 0; rank < w->ranks; rank++)
            EACH (pack, w->routes[rank].rounds[round].packs)
                combine(w, rank, &pack);
        if (medium != MEDIUM_WINDOW)
            play_call(f, w, round, size);
        for (int rank = 0; rank < w->ranks; rank++)
            EACH (combination, w->routes[rank].rounds[round].combinations)
                combine(w, rank, &combination);
    }
}

/* Fresh buffers with the oracle's sources. One piece may lie within the other, as if in place. */
static void give_tensors(struct fixture *f, struct world *w, const struct world *oracle)
{
    for (int i = 0; i < w->move.from_mesh->size; i++) {
        int rank = w->move.from_mesh->ranks[i];
        struct box from = piece_at(w, ROUTE_SOURCE, i).box, to = piece_at(w, ROUTE_TARGET, i).box;
        float *source = poisoned(f, box_count(&from)), *target = poisoned(f, box_count(&to));
        bool shares = draw_int(f, 0, 1) && box_count(&from) > 0 && box_count(&to) > 0;

        if (shares && box_contains(&from, &to) && box_is_run(&from, &to))
            target = source + box_offset(&from, &to);
        else if (shares && box_contains(&to, &from) && box_is_run(&to, &from))
            source = target + box_offset(&to, &from);
        memcpy(source, oracle->buffers[rank][ROUTE_SOURCE], (size_t)box_count(&from) * 4);
        w->buffers[rank][ROUTE_SOURCE] = source;
        w->buffers[rank][ROUTE_TARGET] = target;
    }
}

static void play_oracle(struct fixture *f, struct world *w)
{
    struct box whole = shape_bind(w->move.shape, w->binding);

    allocate(f, w, box_count(&whole));
    for (int rank = 0; rank < w->ranks; rank++)
        for (int64_t i = 0; i < box_count(&whole); i++)
            w->buffers[rank][ROUTE_SOURCE][i] = 1 / (float)draw_int(f, 1, 999);
    play_exchange(w);
}

static void check_bucket(struct fixture *f, const struct world *oracles,
                         const struct bucket *bucket, enum medium medium, struct binding planned)
{
    struct world *w = arena_copy(&f->arena, oracles, bucket->moves.count, sizeof *w);

    for (int t = 0; t < bucket->moves.count; t++)
        give_tensors(f, &w[t], &oracles[t]);
    play_bucket(f, w, bucket, medium, planned);
    for (int t = 0; t < bucket->moves.count; t++)
        for (int i = 0; i < w->ranks; i++) {
            int rank = w->move.from_mesh->ranks[i];
            struct box piece = piece_at(&w[t], ROUTE_TARGET, i).box;

            for (int64_t e = 0; e < box_count(&piece); e++)
                assert_near(w[t].buffers[rank][ROUTE_TARGET][e],
                            oracles[t].buffers[rank][ROUTE_TARGET][e], 0);
        }
}

/* Some axes make a collective of that kind, and the others stay as they are. */
static void draw_collective(struct fixture *f, enum collective kind, struct move *move)
{
    const struct axes *axes = move->from_mesh->axes;
    struct axis_placement pending = {.pending = draw_int(f, 0, 3) ? PENDING_SUM : PENDING_MAX};

    for (int axis = 0; axis < axes->count; axis++) {
        struct axis_placement from = split_along(draw_int(f, 0, 2), 0, NULL), to = from;

        if (draw_int(f, 0, 2)) {
            if (kind == COLLECTIVE_ALL_REDUCE || kind == COLLECTIVE_REDUCE_SCATTER)
                from = pending;
            to = kind == COLLECTIVE_ALL_REDUCE || kind == COLLECTIVE_ALL_GATHER
                     ? REPLICATED
                     : split_along(draw_int(f, 0, 2), 0, NULL);
        }
        move->from.on[axis] = axis_placement_adapt(from, axes->at[axis].degree);
        move->to.on[axis] = axis_placement_adapt(to, axes->at[axis].degree);
    }
}

static const struct shape *draw_shape(struct fixture *f, bool is_bound)
{
    struct shape shape = {.ndims = 3,
                          .dim = {draw_int(f, 1, 6), draw_int(f, 1, 6), draw_int(f, 1, 6)}};

    if (is_bound)
        shape = (struct shape){
            .ndims = 3, .dim = {1, 6, shape.dim[2]}, .kind = {EXTENT_SAMPLES, EXTENT_POSITIONS}};
    return arena_copy(&f->arena, &shape, 1, sizeof shape);
}

TEST(collectives_give_the_bits_of_the_box_exchange_in_every_medium)
{
    int checked[COLLECTIVES] = {0};

    for (int draw = 0; draw < 6000; draw++) {
        fixture_reset(f);
        f->draws = (uint64_t)draw << 20;

        enum collective kind = (enum collective)(1 + draw % (COLLECTIVES - 1));
        const struct mesh *mesh = draw_mesh(f, draw_int(f, 1, 3), 0);
        bool is_bound = draw_int(f, 0, 2) == 0;
        struct move move = {.shape = draw_shape(f, is_bound), .from_mesh = mesh, .to_mesh = mesh};
        struct binding planned = {draw_int(f, 1, 6), 6};
        struct binding binding = {draw_int(f, 0, (int)planned.samples), draw_int(f, 1, 6)};
        draw_collective(f, kind, &move);

        struct bucket bucket = bucket_of_move(&f->arena, &move, planned);
        if (!bucket.collective)
            continue;
        assert_int_equal(bucket.collective, kind);
        for (int more = is_bound ? 0 : draw_int(f, -1, MOST_TENSORS - 1); more > 0; more--) {
            move.shape = draw_shape(f, false);
            PUSH(&f->arena, bucket.moves, move);
        }

        struct world *oracles = NEW_ARRAY(&f->arena, struct world, bucket.moves.count);
        EACH (one, bucket.moves) {
            oracles[one_index] =
                (struct world){.move = one, .binding = binding, .ranks = mesh->size};
            play_oracle(f, &oracles[one_index]);
        }
        for (enum medium medium = MEDIUM_MPI; medium <= MEDIUM_PINNED; medium++)
            check_bucket(f, oracles, &bucket, medium, planned);
        checked[kind]++;
    }
    for (int kind = 1; kind < COLLECTIVES; kind++)
        assert_true(checked[kind] > 300);
}

SUITE(routes, CASE(every_pair_of_placements_keeps_the_value),
      CASE(moves_on_three_to_five_axes_keep_the_value),
      CASE(collectives_give_the_bits_of_the_box_exchange_in_every_medium));
