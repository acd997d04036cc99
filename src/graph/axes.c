/* axes.c: sets of axes, and coordinates on them. */
#include "graph/axes.h"

#include <strings.h>

/* Whether an axis of the first role cuts such a dimension before an earlier one of the second. */
static bool goes_outside(enum extent_kind kind, enum axis_role role, enum axis_role earlier)
{
    if (kind == EXTENT_POSITIONS && (role == SPLITS_POSITIONS || earlier == SPLITS_POSITIONS))
        return role == SPLITS_POSITIONS;
    return kind != EXTENT_SAMPLES && role <= earlier;
}

void axes_append(struct axes *axes, struct axis axis)
{
    assert(axes->count < MAX_AXES);
    for (enum extent_kind kind = 0; kind < EXTENT_KINDS; kind++) {
        int *nesting = axes->nesting[kind], depth = axes->count;

        for (; depth > 0 && goes_outside(kind, axis.role, axes->at[nesting[depth - 1]].role);
             depth--)
            nesting[depth] = nesting[depth - 1];
        nesting[depth] = axes->count;
    }
    axes->at[axes->count++] = axis;
}

axis_set axes_named(const struct axes *axes, const char *name)
{
    axis_set set = 0;

    for (int axis = 0; axis < axes->count; axis++)
        if (strcasecmp(axes->at[axis].name, name) == 0)
            set |= 1U << axis;
    return set;
}

axis_set axes_of_role(const struct axes *axes, enum axis_role role)
{
    axis_set set = 0;

    for (int axis = 0; axis < axes->count; axis++)
        if (axes->at[axis].role == role)
            set |= 1U << axis;
    return set;
}

axis_set axes_of_samples(const struct axes *axes)
{
    return axes_of_role(axes, SPLITS_SAMPLES) | axes_of_role(axes, SPLITS_EXPERTS);
}

int axes_size(const struct axes *axes, axis_set set)
{
    int size = 1;

    for (int axis = 0; axis < axes->count; axis++)
        if (axis_in(set, axis))
            size *= axes->at[axis].degree;
    return size;
}

struct mesh_point axes_point(const struct axes *axes, axis_set set, struct mesh_point at, int index)
{
    for (int axis = axes->count - 1; axis >= 0; axis--)
        if (axis_in(set, axis)) {
            at.on[axis] = index % axes->at[axis].degree;
            index /= axes->at[axis].degree;
        }
    return at;
}

int axes_index(const struct axes *axes, axis_set set, struct mesh_point at)
{
    int index = 0;

    for (int axis = 0; axis < axes->count; axis++)
        if (axis_in(set, axis))
            index = index * axes->at[axis].degree + at.on[axis];
    return index;
}

bool axes_same_degrees(const struct axes *a, const struct axes *b)
{
    for (int axis = 0; axis < a->count; axis++)
        if (a->at[axis].degree != b->at[axis].degree)
            return false;
    return true;
}
