/*
 * axes.h: the axes of a mesh, as a list.
 *
 * All meshes of a layout list the same axes, and differ only in degrees. So an axis is known by its
 * index, in placements too. Ranks are in row-major order: the last axis varies fastest.
 *
 * Axes that split one dimension nest: each cuts the piece that those outside it leave. On the
 * samples they nest in the list's order. Elsewhere they nest in the order of enum axis_role, and
 * of one role the later is outside. So ZeRO cuts mp's piece of a weight, and mp may keep heads
 * whole. Only on the positions cp comes first, so that mp's gathers stay within its piece.
 */
#ifndef APT_GRAPH_AXES_H
#define APT_GRAPH_AXES_H

#include "graph/shape.h"

enum { MAX_AXES = 10 };

/* What an axis splits where no annotation says otherwise. */
enum axis_role {
    SPLITS_WEIGHTS,   /* mp and the further axes: nothing unasked */
    SPLITS_EXPERTS,   /* ep: those, and in other layers the samples */
    SPLITS_POSITIONS, /* cp */
    SPLITS_SAMPLES,   /* dp */
};

struct axis {
    const char *name; /* as settings have it */
    enum axis_role role;
    int degree;
    /* Under parallel.zero_group two axes are named dp: one across the groups, and then this one. */
    bool is_zero_group;
};

struct axes {
    int count;
    struct axis at[MAX_AXES];
    int nesting[EXTENT_KINDS][MAX_AXES]; /* indices, outermost first, on each kind of dimension */
};

/* A bit for each axis, by index. */
typedef unsigned axis_set;
#define ALL_AXES (~0U)

static inline bool axis_in(axis_set set, int axis)
{
    return set >> axis & 1;
}

/* A rank's coordinates in a mesh. */
struct mesh_point {
    int on[MAX_AXES];
};

void axes_append(struct axes *axes, struct axis axis);

/* Names are compared ignoring case. */
axis_set axes_named(const struct axes *axes, const char *name);
axis_set axes_of_role(const struct axes *axes, enum axis_role role);
/* Those that split the samples: dp and ep. */
axis_set axes_of_samples(const struct axes *axes);
/* The axis at that depth of nesting, where 0 is the outermost. */
static inline int axes_nested(const struct axes *axes, enum extent_kind kind, int depth)
{
    return axes->nesting[kind][depth];
}

/* The product of the set's degrees. */
int axes_size(const struct axes *axes, axis_set set);
/* The ranks that differ from `at` only on the set's axes are axes_size in number. This gives the
 * index-th of them, in row-major order, and axes_index is its inverse. */
struct mesh_point axes_point(const struct axes *axes, axis_set set, struct mesh_point at,
                             int index);
int axes_index(const struct axes *axes, axis_set set, struct mesh_point at);

static inline int axes_degree(const struct axes *axes, const char *name)
{
    return axes_size(axes, axes_named(axes, name));
}

static inline int axes_role_degree(const struct axes *axes, enum axis_role role)
{
    return axes_size(axes, axes_of_role(axes, role));
}

/* The ranks over which the samples are split. */
static inline int axes_replicas(const struct axes *axes)
{
    return axes_size(axes, axes_of_samples(axes));
}

bool axes_same_degrees(const struct axes *a, const struct axes *b);

/* For people: it tells the two axes of dp apart. */
static inline const char *axis_label(const struct axis *axis)
{
    return axis->is_zero_group ? "zero_group" : axis->name;
}

/* Whether it is neither dp nor mp, which every mesh has. */
static inline bool axis_is_optional(const struct axis *axis)
{
    return axis->role != SPLITS_SAMPLES && !same_text(axis->name, "mp");
}

/* Whether it is one of parallel.axes. */
static inline bool axis_is_further(const struct axis *axis)
{
    return axis->role == SPLITS_WEIGHTS && !same_text(axis->name, "mp");
}

#endif
