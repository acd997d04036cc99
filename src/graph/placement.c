/* placement.c: ranges, comparisons, and each rank's box. */
#include "graph/placement.h"

struct ranges *ranges_new(struct arena *arena, int count)
{
    struct ranges *ranges =
        arena_alloc(arena, 1, sizeof *ranges + (size_t)count * sizeof *ranges->at);

    ranges->count = count;
    return ranges;
}

const struct ranges *ranges_even(struct arena *arena, int64_t extent, int64_t granule, int degree)
{
    struct ranges *ranges = ranges_new(arena, degree);

    for (int i = 0; i < degree; i++) {
        struct range granules = even_piece(extent / granule, degree, i);

        ranges->at[i] = (struct range){granules.begin * granule, granules.end * granule};
    }
    return ranges;
}

bool ranges_overlap(const struct ranges *ranges)
{
    int64_t covered = 0;

    for (int i = 0; ranges && i < ranges->count; i++) {
        if (range_size(ranges->at[i]) > 0 && ranges->at[i].begin < covered)
            return true;
        covered = MAX(covered, ranges->at[i].end);
    }
    return false;
}

bool ranges_equal(const struct ranges *a, const struct ranges *b)
{
    if (!a || !b)
        return a == b;
    return a->count == b->count && memcmp(a->at, b->at, (size_t)a->count * sizeof *a->at) == 0;
}

struct axis_placement split_along(int dim, int64_t extent, const struct ranges *ranges)
{
    struct axis_placement placement = {.split = true, .dim = dim};

    for (int i = 0; ranges && i < ranges->count; i++) {
        struct range even = even_piece(extent, ranges->count, i);

        if (ranges->at[i].begin != even.begin || ranges->at[i].end != even.end)
            placement.ranges = ranges;
    }
    return placement;
}

bool axis_placement_equal(struct axis_placement a, struct axis_placement b)
{
    return a.split == b.split && a.dim == b.dim && a.pending == b.pending &&
           ranges_equal(a.ranges, b.ranges);
}

bool placement_equal(const struct placement *a, const struct placement *b)
{
    return axis_placement_equal(a->on[AXIS_DP], b->on[AXIS_DP]) &&
           axis_placement_equal(a->on[AXIS_MP], b->on[AXIS_MP]);
}

bool placement_is_pending(const struct placement *placement)
{
    return placement->on[AXIS_DP].pending || placement->on[AXIS_MP].pending;
}

bool placement_nests(const struct placement *placement)
{
    const struct axis_placement *dp = &placement->on[AXIS_DP], *mp = &placement->on[AXIS_MP];

    return dp->split && mp->split && dp->dim == mp->dim;
}

struct axis_placement axis_placement_adapt(struct axis_placement placement, int degree)
{
    if (degree == 1)
        return REPLICATED;
    if (placement.ranges && placement.ranges->count != degree)
        return split_along(placement.dim, 0, NULL);
    return placement;
}

struct placement placement_adapt(struct placement placement, struct mesh_point degrees)
{
    for (int axis = 0; axis < AXES; axis++)
        placement.on[axis] = axis_placement_adapt(placement.on[axis], degrees.on[axis]);
    return placement;
}

static int outer_axis(const struct placement *placement, const struct shape *shape)
{
    const struct axis_placement *dp = &placement->on[AXIS_DP];

    return dp->split && shape->kind[dp->dim] == EXTENT_SAMPLES ? AXIS_DP : AXIS_MP;
}

bool placement_is_inner(const struct placement *placement, const struct shape *shape, int axis)
{
    return placement_nests(placement) && axis != outer_axis(placement, shape);
}

struct box placement_box(const struct placement *placement, const struct shape *shape,
                         struct binding binding, struct mesh_point degrees, struct mesh_point at)
{
    struct box box = shape_bind(shape, binding);
    int outer = outer_axis(placement, shape);

    for (int i = 0; i < AXES; i++) {
        int axis = (outer + i) % AXES;
        const struct axis_placement *on = &placement->on[axis];

        if (!on->split)
            continue;

        struct range *range = &box.at[on->dim];
        struct range piece = on->ranges
                                 ? on->ranges->at[at.on[axis]]
                                 : even_piece(range_size(*range), degrees.on[axis], at.on[axis]);
        assert(!on->ranges || !placement_is_inner(placement, shape, axis));
        *range = (struct range){range->begin + piece.begin, range->begin + piece.end};
    }
    return box;
}

struct box placement_owned_box(const struct placement *placement, const struct shape *shape,
                               struct binding binding, struct mesh_point degrees,
                               struct mesh_point at)
{
    struct box box = placement_box(placement, shape, binding, degrees, at);

    for (int axis = 0; axis < AXES; axis++) {
        const struct axis_placement *on = &placement->on[axis];

        if (on->pending)
            continue;
        if (!on->split && at.on[axis] > 0)
            return (struct box){.ndims = MAX(box.ndims, 1)};

        /* Of overlapping ranges, the first holder owns. */
        struct range *range = &box.at[on->dim];
        for (int earlier = 0; on->ranges && earlier < at.on[axis]; earlier++)
            if (range_size(on->ranges->at[earlier]) > 0)
                range->begin = MIN(MAX(range->begin, on->ranges->at[earlier].end), range->end);
    }
    return box;
}

static const char *format_axis(struct arena *arena, struct axis_placement on)
{
    const char *pending = on.pending == PENDING_MAX ? "partial max" : "partial sum";
    const char *text = arena_printf(arena, "split %d", on.dim);

    if (!on.split)
        return pending;
    for (int i = 0; on.ranges && i < on.ranges->count; i++)
        text = arena_printf(arena, "%s %" PRId64 ":%" PRId64, text, on.ranges->at[i].begin,
                            on.ranges->at[i].end);
    return on.pending ? arena_printf(arena, "%s %s", text, pending) : text;
}

const char *placement_format(struct arena *arena, const struct placement *placement)
{
    const char *text = "";

    for (int axis = 0; axis < AXES; axis++)
        if (placement->on[axis].split || placement->on[axis].pending)
            text = arena_printf(arena, "%s%s%s: %s", text, *text ? ", " : "", axis_name(axis),
                                format_axis(arena, placement->on[axis]));
    return *text ? text : "replicated";
}
