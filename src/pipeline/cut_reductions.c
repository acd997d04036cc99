/* cut_reductions.c: compares each value's reductions with and without a cut before its readers. */
#include "pipeline/cut_reductions.h"

#include "graph/rules.h"
#include "parallel/complete.h"
#include "parallel/reshard.h"

static const double ALL_REDUCE = 2; /* in the units of reshard_traffic */

/* What a value's readers do on one axis. Places are 0 where there is no such reader. */
struct reading {
    int last;
    double traffic;                  /* to reach them all, without a cut */
    int first_partial, last_partial; /* of those that give it a partial gradient */
};

static struct axis_placement made_as(struct arena *arena, const struct value *value, int axis)
{
    const struct node *producer = value->producer;
    int output = 0;

    while (producer->out[output] != value)
        output++;
    return rule_places(arena, producer, producer->rule[axis], producer->ninputs + output);
}

static void add_reader(struct arena *arena, const struct node *node, int input, int place, int axis,
                       int degree, struct reading *reading)
{
    struct rule rule = node->rule[axis];
    struct axis_placement wanted = rule_places(arena, node, rule, input);
    double traffic = reshard_traffic(made_as(arena, node->in[input], axis), wanted, degree);

    /* A lone partial sum that passes through is reduced further on, at the same price. */
    if (rule.keeps_partial && node->ninputs == 1)
        traffic = ALL_REDUCE;
    reading->last = MAX(reading->last, place);
    reading->traffic = MAX(reading->traffic, traffic);
    if (rule.label && !wanted.split && node->op->grad) {
        reading->first_partial =
            reading->first_partial ? MIN(reading->first_partial, place) : place;
        reading->last_partial = MAX(reading->last_partial, place);
    }
}

/* Adds to the cuts after place `after`, through that before place `through`, as differences. */
static void charge(struct cut_reductions *cuts, int after, int through, struct cut_reductions bytes)
{
    if (through <= after)
        return;
    cuts[after + 1].forward += bytes.forward;
    cuts[after + 1].backward += bytes.backward;
    cuts[through + 1].forward -= bytes.forward;
    cuts[through + 1].backward -= bytes.backward;
}

static void charge_axis(const struct graph *graph, const struct layout *layout, const int *place,
                        int axis, int degree, struct cut_reductions *cuts)
{
    struct reading *readings = NEW_ARRAY(graph->arena, struct reading, graph->values.count);

    EACH (node, graph->nodes)
        EACH_INPUT (i, node)
            if (node->in[i]->producer && node->in[i]->dtype != DTYPE_I32)
                add_reader(graph->arena, node, i, place[node->layer->index], axis, degree,
                           &readings[node->in[i]->id]);
    EACH (value, graph->values) {
        const struct reading *r = &readings[value->id];

        if (!r->last)
            continue;

        struct axis_placement on = made_as(graph->arena, value, axis);
        int made = place[value->producer->layer->index];
        double unit = value_bytes(value, layout_binding(layout)) * (degree - 1) / degree;
        if (on.pending)
            charge(cuts, made, r->last,
                   (struct cut_reductions){.forward = (ALL_REDUCE - r->traffic) * unit});
        if (on.split)
            charge(cuts, made, r->first_partial,
                   (struct cut_reductions){
                       .backward = (ALL_REDUCE - reshard_traffic(PARTIAL_SUM, on, degree)) * unit});
        charge(cuts, r->first_partial, r->last_partial,
               (struct cut_reductions){.backward = ALL_REDUCE * unit});
    }
}

const struct cut_reductions *cut_reductions_find(struct graph *graph, const struct layout *layout,
                                                 const int *place)
{
    int count = graph->layers.count;
    struct cut_reductions *cuts = NEW_ARRAY(graph->arena, struct cut_reductions, count + 1);
    axis_set set = axes_of_role(layout_axes(layout), SPLITS_WEIGHTS);
    struct mesh mesh = *layout_widest_mesh(layout, set);

    if (axes_size(mesh.axes, set) == 1)
        return cuts;

    struct arena scratch = {0};
    struct graph in_scratch = *graph;
    struct layout one_stage = *layout;
    in_scratch.arena = &scratch;
    one_stage.pp = one_stage.chunks = 1;
    one_stage.meshes = &mesh;
    complete_rules(&in_scratch, &one_stage, set);
    for (int axis = 0; axis < mesh.axes->count; axis++)
        if (axis_in(set, axis) && mesh.axes->at[axis].degree > 1)
            charge_axis(&in_scratch, layout, place, axis, mesh.axes->at[axis].degree, cuts);
    complete_undo(graph);
    arena_free(&scratch);
    for (int i = 1; i <= count; i++) {
        cuts[i].forward += cuts[i - 1].forward;
        cuts[i].backward += cuts[i - 1].backward;
    }
    return cuts;
}
