/* zero.c: groups of replicas, and a parameter's placements at each level. */
#include "parallel/zero.h"

enum { SPLITS_STATE = 1, SPLITS_GRADIENTS, SPLITS_PARAMETERS }; /* from these levels on */

/* The last axis of dp: all of it, or a group. */
static int group_axis(const struct axes *axes)
{
    int axis = axes->count - 1;

    while (axes->at[axis].role != SPLITS_SAMPLES)
        axis--;
    return axis;
}

/* ep and cp hold replicas of most weights too, and always lie within a group. */
static axis_set sharding_axes(const struct axes *axes)
{
    return 1U << group_axis(axes) | axes_of_role(axes, SPLITS_EXPERTS) |
           axes_of_role(axes, SPLITS_POSITIONS);
}

static int sharding_size(const struct mesh *mesh)
{
    return axes_size(mesh->axes, sharding_axes(mesh->axes));
}

int zero_group_size(const struct mesh *mesh)
{
    return mesh->axes->at[group_axis(mesh->axes)].degree;
}

static const struct axes *with_groups(struct arena *arena, const struct axes *axes, int size)
{
    struct axes *grouped = NEW(arena, struct axes);

    for (int axis = 0; axis < axes->count; axis++) {
        struct axis across = axes->at[axis], within = across;

        if (axis == group_axis(axes)) {
            within.is_zero_group = true;
            within.degree = MIN(size, across.degree);
            while (across.degree % within.degree != 0)
                within.degree++;
            across.degree /= within.degree;
        }
        axes_append(grouped, across);
        if (within.is_zero_group)
            axes_append(grouped, within);
    }
    return grouped;
}

void zero_form_groups(struct arena *arena, struct layout *layout, int size)
{
    struct mesh *meshes = arena_copy(arena, layout->meshes, layout->pp, sizeof *meshes);
    bool has_several = false;

    for (int m = 0; m < layout->pp; m++) {
        const struct axes *axes = layout->meshes[m].axes;
        bool repeats = m > 0 && axes == layout->meshes[m - 1].axes;

        meshes[m].axes = repeats ? meshes[m - 1].axes : with_groups(arena, axes, size);
        has_several |= zero_group_size(&meshes[m]) < zero_group_size(&layout->meshes[m]);
    }
    layout->zero_group = size;
    if (has_several)
        layout->meshes = meshes;
}

/* Along dimension 0 a piece is one run of the whole, so it is gathered and reduced in place. But a
 * stack of a few matrices, as experts have, would leave some ranks with none of it. */
static int sharded_dim(const struct shape *shape, const struct axes *axes)
{
    return shape->ndims == 3 && shape->dim[0] % axes_size(axes, sharding_axes(axes)) != 0;
}

void zero_place(const struct layout *layout, struct parameter *parameter, struct placement wanted)
{
    const struct axes *axes = layout_mesh(layout, parameter->master->stage)->axes;
    const struct shape *shape = &parameter->master->shape;
    axis_set group = sharding_axes(axes);
    struct placement state = wanted;

    for (int axis = 0; layout->zero >= SPLITS_STATE && axis < axes->count; axis++)
        if (axis_in(group, axis) && axes->at[axis].degree > 1 && !state.on[axis].split)
            state.on[axis] = split_along(sharded_dim(shape, axes), 0, NULL);
    placement_nest(&state, shape, axes);
    placement_nest(&wanted, shape, axes);

    parameter->master->placement = parameter->placed.state = parameter->placed.accumulator = state;
    for (int axis = 0; axis < axes->count; axis++)
        if (layout->zero < SPLITS_GRADIENTS || (axes->at[axis].role == SPLITS_SAMPLES &&
                                                !axis_in(group, axis) && !state.on[axis].split))
            parameter->placed.accumulator.on[axis] = PARTIAL_SUM;
    parameter->placed.gathers_for_each_use = layout->zero >= SPLITS_PARAMETERS;
    parameter->placed.compute = parameter->placed.gathers_for_each_use ? state : wanted;
}

double zero_weight_share(const struct layout *layout, const struct mesh *mesh, double unsharded)
{
    return layout->zero >= SPLITS_PARAMETERS ? 1.0 / sharding_size(mesh) : unsharded;
}

double zero_copies(const struct layout *layout, const struct mesh *mesh, double unsharded,
                   int state_count)
{
    double share = 1.0 / sharding_size(mesh);

    return zero_weight_share(layout, mesh, unsharded) +
           (layout->zero >= SPLITS_GRADIENTS ? share : unsharded) +
           state_count * (layout->zero >= SPLITS_STATE ? share : unsharded);
}
