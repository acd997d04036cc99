/* placement.h: how a value lies on a mesh. It is part of the value's type. */
#ifndef APT_GRAPH_PLACEMENT_H
#define APT_GRAPH_PLACEMENT_H

#include "graph/axes.h"
#include "graph/shape.h"

/* A range for each coordinate of an axis, in rising order. They may be empty, and may overlap. On
 * the positions they are for the declared length, and shrink in proportion with the binding. */
struct ranges {
    int count;
    bool are_clipped; /* on the positions: a shorter binding cuts them off, and moves no edge */
    struct range at[];
};

/* What remains to be done with the ranks that hold one element. A pending mean is a sum whose
 * addends are already divided by the whole count, which weights uneven pieces rightly. */
enum pending { PENDING_NONE, PENDING_SUM, PENDING_MAX };

/* On one axis. All zero is replicated; pending without split is partial. Both together occur
 * only with overlapping ranges: the value is partial among the holders. */
struct axis_placement {
    bool split;
    short dim;
    enum pending pending;
    const struct ranges *ranges; /* NULL: as even as single elements allow */
};

/* By the index of an axis. Axes on one dimension nest as axes.h says, and only the outermost may
 * have ranges, unless each is all or nothing. An axis of degree 1 is always replicated, and so are
 * those that a mesh lacks. */
struct placement {
    struct axis_placement on[MAX_AXES];
};

#define REPLICATED ((struct axis_placement){0})
#define PARTIAL_SUM ((struct axis_placement){.pending = PENDING_SUM})

struct ranges *ranges_new(struct arena *arena, int count);
/* [0, extent) cut as evenly as whole granules allow. */
const struct ranges *ranges_even(struct arena *arena, int64_t extent, int64_t granule, int degree);
bool ranges_overlap(const struct ranges *ranges);
/* The coordinate of the only range that is not empty, or else -1. */
int ranges_sole_holder(const struct ranges *ranges);
bool ranges_equal(const struct ranges *a, const struct ranges *b);

/* Drops ranges that are the even ones, so that equal placements compare equal. */
struct axis_placement split_along(int dim, int64_t extent, const struct ranges *ranges);

static inline bool axis_placement_equal(struct axis_placement a, struct axis_placement b)
{
    return a.split == b.split && a.dim == b.dim && a.pending == b.pending &&
           (a.ranges == b.ranges || ranges_equal(a.ranges, b.ranges));
}

bool placement_equal(const struct placement *a, const struct placement *b);
bool placement_is_pending(const struct placement *placement);
/* The axes whose piece this one cuts; none if it cuts a whole dimension, or nothing. */
axis_set placement_outer_axes(const struct placement *placement, const struct shape *shape,
                              const struct axes *axes, int axis);
/* Makes a placement that was put together axis by axis valid: inner axes lose their ranges. */
void placement_nest(struct placement *placement, const struct shape *shape,
                    const struct axes *axes);

/* The rank at `at` holds all of the value, and the others hold empty pieces. */
struct placement placement_on_one_rank(struct arena *arena, const struct shape *shape,
                                       const struct axes *axes, struct mesh_point at);
/* That rank's index in its mesh, or -1 for any other placement. */
int placement_sole_holder(const struct placement *placement, const struct axes *axes);

/* The nearest placement on a mesh of other degrees. */
struct axis_placement axis_placement_adapt(struct axis_placement placement, int degree);
struct placement placement_adapt(struct placement placement, const struct axes *axes);

/* The piece that the rank at `at` holds. */
struct box placement_box(const struct placement *placement, const struct shape *shape,
                         struct binding binding, const struct axes *axes, struct mesh_point at);
/* The part of that piece which the rank answers for. These tile the value exactly once, or once
 * for each addend of a partial one. */
struct box placement_owned_box(const struct placement *placement, const struct shape *shape,
                               struct binding binding, const struct axes *axes,
                               struct mesh_point at);

/* "dp: split 0, mp: partial sum", naming only the axes that are not replicated. */
const char *placement_format(struct arena *arena, const struct placement *placement,
                             const struct axes *axes);

#endif
