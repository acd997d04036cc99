/*
 * meshes.h: a layout's meshes, from the degrees, parallel.axes, parallel.meshes and parallel.order.
 *
 * Ensures: every mesh lists dp, ep, cp, the further axes as they were written, and mp; but ep and
 * cp only if some mesh has several ranks on them. Each rank is in one mesh.
 */
#ifndef APT_PARALLEL_MESHES_H
#define APT_PARALLEL_MESHES_H

#include "parallel/layout.h"

enum { MOST_FURTHER_AXES = MAX_AXES - 5 }; /* beside dp, its ZeRO groups, ep, cp and mp */

/* Whether settings may name it though the meshes do not list it. */
bool axis_may_be_absent(const char *name);

/* The axes that the settings name. Those of parallel.axes have their degrees, and the others 1. */
int axes_read(struct arena *arena, const struct config *config, struct axes *axes,
              struct error *err);

struct grid {
    int mp, dp, pp, ep, cp;
};

/* Fills in meshes of equal shape. `axes` are from axes_read. */
int layout_set_grid(struct arena *arena, struct layout *layout, const struct config *config,
                    struct axes axes, struct grid grid, struct error *err);
/* Fills in the meshes that parallel.meshes lists. */
int layout_set_meshes(struct arena *arena, struct layout *layout, const struct config *config,
                      struct error *err);

#endif
