/* plan.c: questions to a finished plan. */
#include "plan/plan.h"

struct binding plan_typical_binding(const struct plan *plan, int64_t samples)
{
    const struct layout *layout = &plan->layout;
    const struct data_spec *data = plan->request.data;
    int64_t tokens = (int64_t)((double)samples * data->mean_length) + 1;
    int64_t longest = data_spec_positions(data);

    if (plan->batching == BATCHING_WHOLE || samples == 0)
        return (struct binding){.samples = samples, .positions = layout->positions};
    if (plan->batching == BATCHING_PACKED)
        samples = MIN(round_up(ceil_div(tokens, longest), layout_replicas(layout)), samples);
    return (struct binding){.samples = samples,
                            .positions = MIN(ceil_div(tokens, samples), longest)};
}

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
