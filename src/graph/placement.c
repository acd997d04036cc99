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

int ranges_sole_holder(const struct ranges *ranges)
{
    int holder = -1;

    for (int i = 0; ranges && i < ranges->count; i++) {
        if (range_size(ranges->at[i]) == 0)
            continue;
        if (holder >= 0)
            return -1;
        holder = i;
    }
    return holder;
}

bool ranges_equal(const struct ranges *a, const struct ranges *b)
{
    if (!a || !b)
        return a == b;
    return a->count == b->count && a->are_clipped == b->are_clipped &&
           memcmp(a->at, b->at, (size_t)a->count * sizeof *a->at) == 0;
}

struct axis_placement split_along(int dim, int64_t extent, const struct ranges *ranges)
{
    struct axis_placement placement = {.split = true, .dim = (short)dim};

    for (int i = 0; ranges && i < ranges->count; i++) {
        struct range even = even_piece(extent, ranges->count, i);

        if (ranges->are_clipped || ranges->at[i].begin != even.begin ||
            ranges->at[i].end != even.end)
            placement.ranges = ranges;
    }
    return placement;
}

bool placement_equal(const struct placement *a, const struct placement *b)
{
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): equal bytes are only a short cut */
    if (memcmp(a, b, sizeof *a) == 0)
        return true;
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (!axis_placement_equal(a->on[axis], b->on[axis]))
            return false;
    return true;
}

bool placement_is_pending(const struct placement *placement)
{
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (placement->on[axis].pending)
            return true;
    return false;
}

axis_set placement_outer_axes(const struct placement *placement, const struct shape *shape,
                              const struct axes *axes, int axis)
{
    const struct axis_placement *own = &placement->on[axis];
    axis_set outer = 0;

    for (int depth = 0; own->split; depth++) {
        int other = axes_nested(axes, shape->kind[own->dim], depth);

        if (other == axis)
            break;
        if (placement->on[other].split && placement->on[other].dim == own->dim)
            outer |= 1U << other;
    }
    return outer;
}

void placement_nest(struct placement *placement, const struct shape *shape, const struct axes *axes)
{
    for (int axis = 0; axis < axes->count; axis++)
        if (placement->on[axis].ranges && placement_outer_axes(placement, shape, axes, axis))
            placement->on[axis] = split_along(placement->on[axis].dim, 0, NULL);
}

struct placement placement_on_one_rank(struct arena *arena, const struct shape *shape,
                                       const struct axes *axes, struct mesh_point at)
{
    struct placement placement = {0};

    for (int axis = 0; axis < axes->count; axis++) {
        if (axes->at[axis].degree == 1)
            continue;

        struct ranges *ranges = ranges_new(arena, axes->at[axis].degree);
        for (int i = at.on[axis]; i < ranges->count; i++)
            ranges->at[i] = (struct range){i == at.on[axis] ? 0 : shape->dim[0], shape->dim[0]};
        placement.on[axis] = (struct axis_placement){.split = true, .ranges = ranges};
    }
    return placement;
}

int placement_sole_holder(const struct placement *placement, const struct axes *axes)
{
    struct mesh_point at = {0};

    for (int axis = 0; axis < axes->count; axis++) {
        if (axes->at[axis].degree > 1)
            at.on[axis] = ranges_sole_holder(placement->on[axis].ranges);
        if (at.on[axis] < 0)
            return -1;
    }
    return axes_index(axes, ALL_AXES, at);
}

struct axis_placement axis_placement_adapt(struct axis_placement placement, int degree)
{
    if (degree == 1)
        return REPLICATED;
    if (placement.ranges && placement.ranges->count != degree)
        return split_along(placement.dim, 0, NULL);
    return placement;
}

struct placement placement_adapt(struct placement placement, const struct axes *axes)
{
    for (int axis = 0; axis < axes->count; axis++)
        placement.on[axis] = axis_placement_adapt(placement.on[axis], axes->at[axis].degree);
    return placement;
}

/* Of a split that has ranges. No range is longer under a binding than it was declared. */
static struct range bound_range(const struct axis_placement *on, const struct shape *shape,
                                struct binding binding, int at)
{
    struct range range = on->ranges->at[at];
    int64_t declared = shape->dim[on->dim];

    if (shape->kind[on->dim] != EXTENT_POSITIONS || !binding.positions)
        return range;
    if (on->ranges->are_clipped)
        return (struct range){MIN(range.begin, binding.positions),
                              MIN(range.end, binding.positions)};
    return (struct range){range.begin * binding.positions / declared,
                          range.end * binding.positions / declared};
}

struct box placement_box(const struct placement *placement, const struct shape *shape,
                         struct binding binding, const struct axes *axes, struct mesh_point at)
{
    struct box box = shape_bind(shape, binding);
    unsigned cut_kinds = 0, cut_dims = 0;

    for (int axis = 0; axis < axes->count; axis++)
        if (placement->on[axis].split)
            cut_kinds |= 1U << shape->kind[placement->on[axis].dim];
    for (enum extent_kind kind = 0; cut_kinds >> kind; kind++)
        for (int depth = 0; cut_kinds >> kind & 1 && depth < axes->count; depth++) {
            int axis = axes_nested(axes, kind, depth);
            const struct axis_placement *on = &placement->on[axis];

            if (!on->split || shape->kind[on->dim] != kind)
                continue;

            struct range *range = &box.at[on->dim];
            struct range piece =
                on->ranges ? bound_range(on, shape, binding, at.on[axis])
                           : even_piece(range_size(*range), axes->at[axis].degree, at.on[axis]);

            assert(!on->ranges || !(cut_dims >> on->dim & 1) ||
                   range_size(piece) % shape->dim[on->dim] == 0);
            cut_dims |= 1U << on->dim;
            if (range_size(*range) > 0) /* else an outer axis has left nothing */
                *range = (struct range){range->begin + piece.begin, range->begin + piece.end};
        }
    return box;
}

struct box placement_owned_box(const struct placement *placement, const struct shape *shape,
                               struct binding binding, const struct axes *axes,
                               struct mesh_point at)
{
    struct box box = placement_box(placement, shape, binding, axes, at);

    for (int axis = 0; axis < axes->count; axis++) {
        const struct axis_placement *on = &placement->on[axis];

        if (on->pending)
            continue;
        if (!on->split && at.on[axis] > 0)
            return (struct box){.ndims = MAX(box.ndims, 1)};

        /* Of overlapping ranges, the first holder owns. */
        struct range *range = &box.at[on->dim];
        for (int earlier = 0; on->ranges && earlier < at.on[axis]; earlier++) {
            struct range held = bound_range(on, shape, binding, earlier);

            if (range_size(held) > 0)
                range->begin = MIN(MAX(range->begin, held.end), range->end);
        }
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

const char *placement_format(struct arena *arena, const struct placement *placement,
                             const struct axes *axes)
{
    const char *text = "";

    for (int axis = 0; axis < axes->count; axis++)
        if (placement->on[axis].split || placement->on[axis].pending)
            text =
                arena_printf(arena, "%s%s%s: %s", text, *text ? ", " : "",
                             axis_label(&axes->at[axis]), format_axis(arena, placement->on[axis]));
    return *text ? text : "replicated";
}
