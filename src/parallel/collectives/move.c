/* move.c: compares the two placements, axis by axis. */
#include "parallel/collectives/move.h"

#include <stdio.h>

struct move move_of(const struct node *reshard, const struct layout *layout)
{
    const struct value *from = reshard->in[0], *to = reshard->out[0];

    return (struct move){
        .shape = &from->shape,
        .dtype = from->dtype,
        .from_mesh = layout_mesh(layout, from->stage),
        .to_mesh = layout_mesh(layout, to->stage),
        .from = from->placement,
        .to = to->placement,
        .is_counted = reshard->ninputs > 1,
        .spare_share = from->spare_share,
    };
}

static int axis_count(const struct move *move)
{
    return move->from_mesh->axes->count;
}

/* Adds the axes that lie inside any of the set, before or after the move: where an outer axis's
 * pieces change, so do theirs. */
static axis_set with_inner_axes(const struct move *move, axis_set set)
{
    const struct axes *axes = move->from_mesh->axes;

    for (axis_set before = 0; before != set;) {
        before = set;
        for (int axis = 0; axis < axes->count; axis++)
            if (!axis_in(set, axis) && move->from.on[axis].split &&
                set & (placement_outer_axes(&move->from, move->shape, axes, axis) |
                       placement_outer_axes(&move->to, move->shape, axes, axis)))
                set |= 1U << axis;
    }
    return set;
}

static axis_set changed_axes(const struct move *move)
{
    axis_set changed = 0;

    for (int axis = 0; axis < axis_count(move); axis++)
        if (!axis_placement_equal(move->from.on[axis], move->to.on[axis]))
            changed |= 1U << axis;
    return changed;
}

axis_set move_crossed_axes(const struct move *move)
{
    if (move->from_mesh != move->to_mesh)
        return (1U << axis_count(move)) - 1;
    return with_inner_axes(move, changed_axes(move));
}

int move_main_axis(const struct move *move)
{
    return __builtin_ctz(move_crossed_axes(move) | 1U << (axis_count(move) - 1));
}

static axis_set pending_axes(const struct move *move)
{
    axis_set pending = 0;

    for (int axis = 0; axis < axis_count(move); axis++)
        if (move->from.on[axis].pending)
            pending |= 1U << axis;
    return pending;
}

axis_set move_reduced_axes(const struct move *move)
{
    axis_set pending = pending_axes(move);

    return pending ? pending & move_crossed_axes(move) : 0;
}

enum pending move_reduction(const struct move *move)
{
    axis_set reduced = move_reduced_axes(move);

    return reduced ? move->from.on[__builtin_ctz(reduced)].pending : PENDING_NONE;
}

static enum collective collective_on(struct axis_placement from, struct axis_placement to)
{
    if (from.ranges || to.ranges || to.pending || from.split == (from.pending != PENDING_NONE))
        return COLLECTIVE_NONE;
    if (from.pending)
        return to.split ? COLLECTIVE_REDUCE_SCATTER : COLLECTIVE_ALL_REDUCE;
    return to.split ? COLLECTIVE_ALL_TO_ALL : COLLECTIVE_ALL_GATHER;
}

enum collective move_collective(const struct move *move)
{
    if (move->is_counted)
        return COLLECTIVE_ALL_TO_ALL;
    if (move->from_mesh != move->to_mesh)
        return COLLECTIVE_NONE;

    axis_set crossed = move_crossed_axes(move);
    int first = move_main_axis(move);
    enum collective kind = collective_on(move->from.on[first], move->to.on[first]);
    unsigned joined_dims = 0, cut_dims = 0;
    for (int axis = 0; axis < axis_count(move); axis++) {
        struct axis_placement from = move->from.on[axis], to = move->to.on[axis];

        if (!axis_in(crossed, axis))
            continue;
        if (collective_on(from, to) != kind)
            return COLLECTIVE_NONE;
        joined_dims |= (unsigned)from.split << from.dim;
        cut_dims |= (unsigned)to.split << to.dim;
    }
    if (!crossed || joined_dims & cut_dims ||
        (kind == COLLECTIVE_ALL_REDUCE && crossed != 1U << first))
        return COLLECTIVE_NONE;
    return kind;
}

const char *collective_name(enum collective kind)
{
    static const char *const names[] = {"exchange", "all-reduce", "all-gather", "reduce-scatter",
                                        "all-to-all"};

    return names[kind];
}

axis_set move_unpaired_axes(const struct move *move)
{
    axis_set set = changed_axes(move);

    if (move->from_mesh != move->to_mesh)
        set |= pending_axes(move);
    for (int axis = 0; axis < axis_count(move); axis++)
        if (move->from_mesh->axes->at[axis].degree != move->to_mesh->axes->at[axis].degree)
            set |= 1U << axis;
    return with_inner_axes(move, set);
}

static const char *axis_verb(const struct move *move, int axis)
{
    const struct axis_placement *from = &move->from.on[axis], *to = &move->to.on[axis];

    if (from->pending)
        return to->split && !from->split ? "reduce-scatter" : "all-reduce";
    if (from->split && ranges_sole_holder(to->ranges) >= 0)
        return "gather";
    if (!to->pending && ranges_sole_holder(from->ranges) >= 0)
        return to->split ? "scatter" : "broadcast";
    if (to->split)
        return from->split ? "all-to-all" : "slice";
    return to->pending ? "to-partial" : "all-gather";
}

struct label move_describe(const struct move *move)
{
    struct label label = {"send"};
    size_t used = 0;

    for (int axis = 0; axis < axis_count(move) && move->from_mesh == move->to_mesh; axis++)
        if (axis_in(changed_axes(move), axis) && used < sizeof label.text)
            used += (size_t)snprintf(label.text + used, sizeof label.text - used, "%s%s over %s",
                                     used ? ", " : "", axis_verb(move, axis),
                                     axis_label(&move->from_mesh->axes->at[axis]));
    return label;
}
