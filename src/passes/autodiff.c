/* autodiff.c: reverse mode, over a graph that is already placed. */
#include "passes/autodiff.h"

#include "graph/rules.h"
#include "ops/ops.h"

struct autodiff {
    struct graph *graph;
    bool *needs_gradient; /* by id of a forward value */
    value_list *addends;  /* likewise: gradients so far, one for each stage and placement */
};

static struct value *add_gradients(struct autodiff *a, const struct layer *layer,
                                   const struct value *of, struct value *x, struct value *y,
                                   int stage, struct placement placement)
{
    struct graph *graph = a->graph;
    struct node *node = graph_append(graph, (struct node){.op = &op_add,
                                                          .layer = layer,
                                                          .in = {x, y},
                                                          .phase = PHASE_INPUT_GRAD,
                                                          .stage = stage});
    struct value *sum = node_produce(node, graph_value_like(graph, x));

    sum->name = arena_printf(graph->arena, "d(%s)", of->name);
    sum->dtype = of->dtype;
    node_work_in(node, placement);
    return sum;
}

static void contribute(struct autodiff *a, const struct node *user, const struct value *of,
                       struct value *gradient)
{
    value_list *addends = &a->addends[of->id];

    if (of->parameter) {
        graph_append(a->graph, (struct node){.op = &op_accumulate,
                                             .layer = user->layer,
                                             .in = {gradient},
                                             .phase = PHASE_WEIGHT_GRAD,
                                             .stage = user->stage,
                                             .gradient_of = of->parameter});
        return;
    }
    for (int i = 0; i < addends->count; i++) {
        struct value *alike = addends->at[i];

        if (alike->stage == gradient->stage &&
            placement_equal(&alike->placement, &gradient->placement)) {
            addends->at[i] =
                add_gradients(a, user->layer, of, alike, gradient, alike->stage, alike->placement);
            return;
        }
    }
    PUSH(a->graph->arena, *addends, gradient);
}

/* A gradient wants its value's placement, but whole where the value is partial. */
static struct placement gradient_placement(const struct value *of)
{
    struct placement placement = of->placement;

    for (int axis = 0; axis < MAX_AXES; axis++)
        placement.on[axis].pending =
            ranges_overlap(placement.on[axis].ranges) ? PENDING_SUM : PENDING_NONE;
    return placement;
}

static struct value *total_gradient(struct autodiff *a, const struct value *of)
{
    struct value *total = NULL;

    EACH (addend, a->addends[of->id])
        total = total ? add_gradients(a, of->producer->layer, of, total, addend, of->stage,
                                      gradient_placement(of))
                      : addend;
    return total;
}

static void differentiate(struct autodiff *a, const struct node *node)
{
    struct backward backward = {.graph = a->graph, .node = node};

    backward.dy = node->noutputs ? total_gradient(a, node->out[0]) : NULL;
    if (!backward.dy)
        return;

    int first_new = a->graph->nodes.count;
    for (int i = 0; i < node->ninputs; i++)
        backward.wanted[i] = a->needs_gradient[node->in[i]->id];
    node->op->grad(&backward);
    for (int n = first_new; n < a->graph->nodes.count; n++)
        node_apply_rules(a->graph->arena, a->graph->nodes.at[n]);
    for (int i = 0; i < node->ninputs; i++)
        if (backward.wanted[i] && backward.gradients[i])
            contribute(a, node, node->in[i], backward.gradients[i]);
}

static void mark_needs(struct autodiff *a)
{
    EACH (parameter, a->graph->parameters)
        a->needs_gradient[parameter->master->id] = !parameter->frozen;
    EACH (node, a->graph->nodes)
        for (int i = 0; node->op->grad && i < node->ninputs; i++)
            a->needs_gradient[node->out[0]->id] |= a->needs_gradient[node->in[i]->id];
}

void autodiff_run(struct graph *graph)
{
    struct autodiff a = {
        .graph = graph,
        .needs_gradient = NEW_ARRAY(graph->arena, bool, graph->values.count),
        .addends = NEW_ARRAY(graph->arena, value_list, graph->values.count),
    };
    const struct value *loss = graph->result;
    int forward_count = graph->nodes.count;

    mark_needs(&a);
    if (!a.needs_gradient[loss->id])
        return;

    struct node *node = graph_append(graph, (struct node){.op = &op_seed,
                                                          .layer = loss->producer->layer,
                                                          .phase = PHASE_INPUT_GRAD,
                                                          .stage = loss->stage});
    struct value *seed = node_produce(node, graph_value(graph, "d(loss)", SCALAR, DTYPE_F32));
    seed->is_gradient = seed->is_statistic = true;
    contribute(&a, node, loss, seed);
    for (int n = forward_count - 1; n >= 0; n--)
        differentiate(&a, graph->nodes.at[n]);
}
