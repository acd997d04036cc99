/* autodiff.c: reverse mode, over a graph that is already placed. */
#include "passes/autodiff.h"

#include "graph/rules.h"
#include "ops/ops.h"

struct autodiff {
    struct graph *graph;
    bool *needs_gradient;     /* by id of a forward value */
    value_list *addends;      /* likewise: gradients so far, one for each stage and placement */
    node_list *exact_sources; /* likewise: the nodes that give its gradient an exact addend */
};

static bool is_exact(const struct value *value)
{
    return value->dtype == DTYPE_EXACT;
}

static struct value *add_gradients(struct autodiff *a, const struct layer *layer,
                                   const struct value *of, struct value *x, struct value *y,
                                   int stage, struct placement placement)
{
    struct graph *graph = a->graph;
    struct node where = {.layer = layer, .phase = PHASE_INPUT_GRAD, .stage = stage};
    struct node *node = graph_append(graph, as_sum(where, x, y));
    struct value *sum = node_produce(node, graph_value_like(graph, x));

    sum->name = arena_printf(graph->arena, "d(%s)", of->name);
    sum->dtype = is_exact(x) ? DTYPE_EXACT : gradient_dtype(of, of->dtype);
    node_work_in(node, placement);
    return sum;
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

/* Addends that lie alike are added first, which spares reshards. Under train.exact only the exact
 * ones may be: the others are added as they come, and so in one order under any layout. */
static void add_to_earlier(struct autodiff *a, const struct layer *layer, const struct value *of,
                           struct value *gradient)
{
    value_list *addends = &a->addends[of->id];

    for (int i = 0; i < addends->count; i++) {
        struct value *earlier = addends->at[i];
        bool lies_alike = earlier->stage == gradient->stage &&
                          placement_equal(&earlier->placement, &gradient->placement);

        if (is_exact(earlier) != is_exact(gradient) ||
            !(lies_alike || (a->graph->is_exact && !is_exact(gradient))))
            continue;
        addends->at[i] =
            add_gradients(a, layer, of, earlier, gradient, lies_alike ? earlier->stage : of->stage,
                          lies_alike ? earlier->placement : gradient_placement(of));
        return;
    }
    PUSH(a->graph->arena, *addends, gradient);
}

static bool is_made_as_exact_sum(const struct value *gradient)
{
    const struct node *node = gradient->producer;

    for (int o = 0; o < node->noutputs; o++)
        if (node->out[o] == gradient && node->op->exact_outputs & OPERAND(o))
            return true;
    return false;
}

static void contribute(struct autodiff *a, const struct node *user, const struct value *of,
                       struct value *gradient)
{
    /* An annotation must not group the addends. */
    while (a->graph->is_exact && of->producer && of->producer->pin)
        of = of->producer->in[0];
    if (a->graph->is_exact && is_made_as_exact_sum(gradient)) {
        gradient->dtype = DTYPE_EXACT;
        PUSH(a->graph->arena, a->exact_sources[of->id], gradient->producer);
    }
    if (of->parameter) {
        struct node where = {
            .layer = user->layer, .phase = PHASE_WEIGHT_GRAD, .stage = user->stage};

        graph_append(a->graph, as_accumulation(where, gradient, of->parameter));
    } else {
        add_to_earlier(a, user->layer, of, gradient);
    }
}

/* Adds the addends that are exact, or else the others, to the total, which may be NULL. */
static struct value *add_up(struct autodiff *a, const struct value *of, bool exact,
                            struct value *total)
{
    EACH (addend, a->addends[of->id])
        if (is_exact(addend) == exact)
            total = total ? add_gradients(a, of->producer->layer, of, total, addend, of->stage,
                                          gradient_placement(of))
                          : addend;
    return total;
}

/* It counts as part of the last addend's layer, whose product may take it over. */
static struct value *round_gradient(struct autodiff *a, const struct value *of, struct value *sum)
{
    node_list sources = a->exact_sources[of->id];
    bool is_pending = placement_is_pending(&sum->placement);
    struct node where = {.layer = sources.at[sources.count - 1]->layer,
                         .phase = PHASE_INPUT_GRAD,
                         .stage = is_pending ? of->stage : sum->stage};
    struct node *node = graph_append(a->graph, as_rounding(where, sum));
    struct value *rounded = node_produce(node, graph_value_like(a->graph, sum));

    rounded->dtype = gradient_dtype(of, of->dtype);
    node_work_in(node, is_pending ? gradient_placement(of) : sum->placement);
    return rounded;
}

static struct value *total_gradient(struct autodiff *a, const struct value *of)
{
    struct value *exact = add_up(a, of, true, NULL);

    return add_up(a, of, false, exact ? round_gradient(a, of, exact) : NULL);
}

/* Whether the grad hook read the value in a node from `first_new` on, or passed it through. */
static bool is_used(const struct backward *backward, int first_new, const struct value *dy)
{
    node_list nodes = backward->graph->nodes;
    bool used = false;

    EACH_INPUT (i, backward->node)
        used |= backward->gradients[i] == dy;
    for (int n = first_new; n < nodes.count; n++)
        EACH_INPUT (i, nodes.at[n])
            used |= nodes.at[n]->in[i] == dy;
    return used;
}

/* A gradient that an op leaves out would otherwise count as zero. */
static int check_whole(const struct backward *backward, int first_new, struct error *err)
{
    const struct node *node = backward->node;

    EACH_OPERAND (i, node) {
        bool is_input = i < node->ninputs;
        const struct value *dy = is_input ? NULL : backward->dy[i - node->ninputs];

        if (is_input ? backward->wanted[i] && !backward->gradients[i]
                     : dy && !is_used(backward, first_new, dy))
            return FAIL(err, node->layer->loc,
                        "%s: %s has no gradient %s %s; freeze all that it depends on",
                        node->layer->path, node->op->name, is_input ? "for" : "from",
                        node_operand(node, i)->name);
    }
    return 0;
}

/* A placement means the same pieces only on dimensions of the same kinds. */
static int check_kinds(const struct backward *backward, struct error *err)
{
    const struct node *node = backward->node;

    EACH_INPUT (i, node)
        for (int dim = 0; backward->wanted[i] && dim < node->in[i]->shape.ndims; dim++)
            if (backward->gradients[i]->shape.kind[dim] != node->in[i]->shape.kind[dim])
                return FAIL(err, NOWHERE,
                            "internal error: %s of %s gives %s a gradient of another shape",
                            node->op->name, node->layer->path, node->in[i]->name);
    return 0;
}

static int differentiate(struct autodiff *a, const struct node *node, struct error *err)
{
    struct backward backward = {.graph = a->graph, .node = node};
    bool reaches_loss = false;

    for (int o = 0; o < node->noutputs; o++) {
        backward.dy[o] = total_gradient(a, node->out[o]);
        reaches_loss |= backward.dy[o] != NULL;
    }
    if (!reaches_loss)
        return 0;

    int first_new = a->graph->nodes.count;
    EACH_INPUT (i, node)
        backward.wanted[i] = a->needs_gradient[node->in[i]->id];
    if (node->op->grad)
        node->op->grad(&backward);
    TRY(check_whole(&backward, first_new, err));
    TRY(check_kinds(&backward, err));
    for (int n = first_new; n < a->graph->nodes.count; n++)
        node_apply_rules(a->graph->arena, a->graph->nodes.at[n]);
    EACH_INPUT (i, node)
        if (backward.wanted[i])
            contribute(a, node, node->in[i], backward.gradients[i]);
    return 0;
}

static void mark_needs(struct autodiff *a)
{
    EACH (parameter, a->graph->parameters)
        a->needs_gradient[parameter->master->id] = !parameter->frozen;
    EACH (node, a->graph->nodes) {
        bool needs = false;

        EACH_INPUT (i, node)
            needs |= a->needs_gradient[node->in[i]->id] && !node->op->stops_gradient;
        for (int o = 0; o < node->noutputs; o++)
            a->needs_gradient[node->out[o]->id] = needs && node->out[o]->dtype != DTYPE_I32;
    }
}

static void seed(struct autodiff *a, const struct value *term)
{
    struct node where = {
        .layer = term->producer->layer, .phase = PHASE_INPUT_GRAD, .stage = term->stage};
    struct node *node = graph_append(a->graph, as_seed(where));
    struct value *one = node_produce(node, graph_value(a->graph, "d(loss)", SCALAR, DTYPE_F32));

    one->is_gradient = one->is_statistic = true;
    contribute(a, node, term, one);
}

int autodiff_run(struct graph *graph, struct error *err)
{
    struct autodiff a = {
        .graph = graph,
        .needs_gradient = NEW_ARRAY(graph->arena, bool, graph->values.count),
        .addends = NEW_ARRAY(graph->arena, value_list, graph->values.count),
        .exact_sources = NEW_ARRAY(graph->arena, node_list, graph->values.count),
    };
    int forward_count = graph->nodes.count, forward_values = graph->values.count;

    mark_needs(&a);
    EACH (term, graph->objective)
        if (a.needs_gradient[term->id])
            seed(&a, term);
    for (int n = forward_count - 1; n >= 0; n--)
        TRY(differentiate(&a, graph->nodes.at[n], err));
    for (int id = 0; id < forward_values; id++)
        EACH (source, a.exact_sources[id])
            source->fellow_addends = MAX(source->fellow_addends, a.exact_sources[id].count - 1);
    return 0;
}
