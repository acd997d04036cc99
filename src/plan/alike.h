/* alike.h: which ranks of a mesh hold equally large pieces of everything, so that memory and
 * traffic are worked out once for them. */
#ifndef APT_PLAN_ALIKE_H
#define APT_PLAN_ALIKE_H

#include "plan/plan.h"

/* For each rank of the mesh, by its index there: the index of the first that is like it. */
int *alike_ranks(struct arena *arena, const struct plan *plan, int mesh_index);

#endif
