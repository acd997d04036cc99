/* sync.c: says which placements gradients must reach; reshard.c then inserts the collectives. */
#include "parallel/sync.h"

#include "graph/rules.h"
#include "ops/ops.h"

struct sync {
    struct graph *graph;
    const struct layout *layout;
    value_list *accumulators; /* by parameter, last stage first */
};

static struct placement state_placement(const struct sync *s, const struct parameter *parameter,
                                        int stage)
{
    return placement_adapt(parameter->placed.state, layout_mesh(s->layout, stage)->axes);
}

/* A tied weight's readers may give gradients in different placements. */
static struct placement accumulator_placement(const struct sync *s, const struct node *node)
{
    const struct axes *axes = layout_mesh(s->layout, node->stage)->axes;
    const struct value *gradient = node->in[0];
    struct placement placement = node->gradient_of->placed.accumulator;

    for (int axis = 0; axis < axes->count; axis++)
        placement.on[axis] = placement.on[axis].pending
                                 ? gradient->placement.on[axis]
                                 : axis_placement_adapt(placement.on[axis], axes->at[axis].degree);
    placement_nest(&placement, &gradient->shape, axes);
    return placement;
}

static void attach_accumulator(struct sync *s, struct node *node)
{
    const struct parameter *parameter = node->gradient_of;
    value_list *accumulators = &s->accumulators[parameter->index];
    struct placement placement = accumulator_placement(s, node);
    struct value *accumulator = NULL;

    EACH (earlier, *accumulators)
        if (earlier->stage == node->stage && placement_equal(&earlier->placement, &placement))
            accumulator = earlier;
    if (!accumulator) {
        accumulator = graph_value_like(s->graph, node->in[0]);
        accumulator->lifetime = LIVES_STEP;
        accumulator->is_accumulator = node->opens_accumulator = true;
        PUSH(s->graph->arena, *accumulators, accumulator);
    }
    node_produce(node, accumulator);
    node_work_in(node, placement);
}

static struct value *append_step(struct sync *s, const struct parameter *parameter,
                                 struct node step)
{
    struct node *node = graph_append(s->graph, step);
    struct value *out = node_produce(node, graph_value_like(s->graph, step.in[0]));

    node_work_in(node, state_placement(s, parameter, step.stage));
    return out;
}

/* A reduction among the weight gradients holds up the stages before, unless the schedule defers
 * those; and later meshes have time for it once they are done. The epilogue's links cannot start
 * from the epilogue, so a tied weight's comes early in any case. */
static enum phase reduction_phase(const struct sync *s, const struct node *last)
{
    const struct parameter *parameter = last->gradient_of;
    bool can_wait = layout_mesh_index(s->layout, last->stage) > 0 &&
                    !schedule_defers_weights(s->layout->schedule) &&
                    last->stage == parameter->master->stage;

    return can_wait ? PHASE_EPILOGUE : PHASE_REDUCE;
}

static void reduce_accumulator(struct sync *s, const struct node *last)
{
    value_list accumulators = s->accumulators[last->gradient_of->index];

    for (int i = 0; i < accumulators.count; i++)
        if (accumulators.at[i] == last->out[0])
            accumulators.at[i] = append_step(s, last->gradient_of,
                                             (struct node){.op = &op_reshard,
                                                           .layer = last->layer,
                                                           .in = {last->out[0]},
                                                           .phase = reduction_phase(s, last),
                                                           .stage = last->stage});
}

static void add_stages(struct sync *s, struct parameter *parameter)
{
    value_list reduced = s->accumulators[parameter->index];
    struct node step = {.layer = parameter->owner,
                        .phase = PHASE_EPILOGUE,
                        .stage = parameter->master->stage,
                        .in_place = true};

    for (int i = reduced.count - 1; i >= 0; i--) {
        struct node first = step;

        first.op = &op_reshard;
        first.in[0] = reduced.at[i];
        parameter->gradient = append_step(
            s, parameter,
            parameter->gradient ? as_sum(step, parameter->gradient, reduced.at[i]) : first);
    }
}

void sync_gradients(struct graph *graph, const struct layout *layout)
{
    struct sync s = {.graph = graph,
                     .layout = layout,
                     .accumulators = NEW_ARRAY(graph->arena, value_list, graph->parameters.count)};
    node_list before = graph->nodes;

    EACH (node, before)
        if (node->gradient_of)
            attach_accumulator(&s, node);
    graph->nodes = (node_list){0};
    EACH (node, before) {
        PUSH(graph->arena, graph->nodes, node);
        if (node->gradient_of && node->out[0]->producer == node)
            reduce_accumulator(&s, node);
    }
    EACH (parameter, graph->parameters)
        add_stages(&s, parameter);
}
