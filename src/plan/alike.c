/* alike.c: finds the coordinates at which some piece changes its size. */
#include "plan/alike.h"

#include "parallel/owners.h"

/* Marks where even pieces get shorter, for each length that the `outer` axes can leave of `length`.
 * Those from `depth` on have still to cut it. */
static void mark_remainders(const struct value *value, const struct axes *axes, int axis,
                            axis_set outer, int depth, int64_t length, bool *changes)
{
    if (!outer) {
        changes[length % axes->at[axis].degree] = true;
        return;
    }

    enum extent_kind kind = value->shape.kind[value->placement.on[axis].dim];
    while (!axis_in(outer, axes_nested(axes, kind, depth)))
        depth++;

    int next = axes_nested(axes, kind, depth), degree = axes->at[next].degree;
    const struct ranges *ranges = value->placement.on[next].ranges;
    for (int at = 0; at < degree; at += ranges ? 1 : MAX(degree - 1, 1))
        mark_remainders(value, axes, axis, outer & ~(1U << next), depth,
                        range_size(ranges ? ranges->at[at] : even_piece(length, degree, at)),
                        changes);
}

/* Marks each coordinate of the axis at which the value's piece differs from the one before. */
static void mark_changes(const struct value *value, struct binding binding, const struct axes *axes,
                         int axis, bool *changes)
{
    const struct axis_placement *on = &value->placement.on[axis];

    if (on->ranges) {
        for (int i = 1; i < on->ranges->count; i++)
            changes[i] |= range_size(on->ranges->at[i]) != range_size(on->ranges->at[i - 1]) ||
                          on->ranges->at[i].begin != on->ranges->at[i - 1].end;
    } else if (on->split) {
        mark_remainders(value, axes, axis,
                        placement_outer_axes(&value->placement, &value->shape, axes, axis), 0,
                        range_size(shape_bind(&value->shape, binding).at[on->dim]), changes);
    }
}

/* Tells apart ranks that are alike but for how much they own in the update. Those that own as much
 * may hold it at slightly different times, which moves a peak by a few pieces at most. */
static void separate_owners(struct arena *arena, const struct plan *plan, int mesh, int *firsts)
{
    int size = plan->layout.meshes[mesh].size;
    const int *by_pieces = arena_copy(arena, firsts, size, sizeof *firsts);
    double *owned = NEW_ARRAY(arena, double, size);

    EACH (value, plan->residents[mesh].values) {
        int owner = owner_of(value, &plan->layout);

        if (owner >= 0)
            owned[owner] += value_bytes(value, (struct binding){0});
    }
    for (int i = 0; i < size; i++)
        while (by_pieces[firsts[i]] != by_pieces[i] || owned[firsts[i]] != owned[i])
            firsts[i]++;
}

int *alike_ranks(struct arena *arena, const struct plan *plan, int mesh_index)
{
    const struct layout *layout = &plan->layout;
    const struct mesh *mesh = &layout->meshes[mesh_index];
    const struct axes *axes = mesh->axes;
    struct binding smaller = {.samples = layout->batch / layout->micro_batches,
                              .positions = layout->positions};
    int *firsts = NEW_ARRAY(arena, int, mesh->size);
    bool **changes = NEW_ARRAY(arena, bool *, axes->count);

    for (int axis = 0; axis < axes->count; axis++) {
        changes[axis] = NEW_ARRAY(arena, bool, axes->at[axis].degree + 1);
        /* The first replica alone saves. */
        changes[axis][1] = plan_holds_snapshots(plan, mesh_index);
        if (axes->at[axis].degree == 1)
            continue;
        EACH (value, plan->residents[mesh_index].values)
            if (value->placement.on[axis].split && owner_of(value, layout) < 0) {
                mark_changes(value, layout_binding(layout), axes, axis, changes[axis]);
                mark_changes(value, smaller, axes, axis, changes[axis]);
            }
    }
    for (int i = 1; i < mesh->size; i++) {
        struct mesh_point at = mesh_coordinates(mesh, i);

        firsts[i] = i;
        for (int axis = axes->count - 1, stride = 1; axis >= 0 && firsts[i] == i; axis--) {
            if (at.on[axis] > 0 && !changes[axis][at.on[axis]])
                firsts[i] = firsts[i - stride];
            stride *= axes->at[axis].degree;
        }
    }
    separate_owners(arena, plan, mesh_index, firsts);
    return firsts;
}
