/* plan.c: questions to a finished plan. */
#include "plan/plan.h"

bool plan_holds(const struct plan *plan, struct rank_coords coords, const struct value *value)
{
    return layout_mesh_index(&plan->layout, value->stage) == coords.mesh;
}

struct box plan_piece(const struct plan *plan, struct rank_coords coords, const struct value *value,
                      struct binding binding)
{
    return placement_box(&value->placement, &value->shape, binding,
                         plan->layout.meshes[coords.mesh].axes, coords.at);
}

struct box plan_owned_piece(const struct plan *plan, struct rank_coords coords,
                            const struct value *value)
{
    return placement_owned_box(&value->placement, &value->shape, layout_binding(&plan->layout),
                               plan->layout.meshes[coords.mesh].axes, coords.at);
}
