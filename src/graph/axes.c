/* axes.c: sets of axes, and coordinates on them. */
#include "graph/axes.h"

#include <strings.h>

void axes_append(struct axes *axes, struct axis axis)
{
    int depth = axes->count;

    assert(axes->count < MAX_AXES);
    for (; depth > 0 && axes->at[axes->nesting[depth - 1]].role >= axis.role; depth--)
        axes->nesting[depth] = axes->nesting[depth - 1];
    axes->nesting[depth] = axes->count;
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
