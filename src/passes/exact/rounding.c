/* rounding.c: one sweep over the nodes, and one over the parameters. */
#include "passes/exact/rounding.h"

#include "graph/rules.h"
#include "ops/ops.h"

struct reader {
    const struct node *node;
    int input;
};

/* By value id. */
static const struct reader *first_readers(const struct graph *graph)
{
    struct reader *readers = NEW_ARRAY(graph->arena, struct reader, graph->values.count);

    EACH (node, graph->nodes)
        EACH_INPUT (i, node)
            if (!readers[node->in[i]->id].node)
                readers[node->in[i]->id] = (struct reader){node, i};
    return readers;
}

/* A pending sum is taken where its reader wants it, which may spare half of an all-reduce. */
static struct placement rounding_placement(struct arena *arena, const struct value *sum,
                                           struct reader reader)
{
    struct placement placement = sum->placement;

    if (placement_is_pending(&placement) && reader.node && reader.node->stage == sum->stage)
        placement = node_wants(arena, reader.node, reader.input);
    for (int axis = 0; axis < MAX_AXES; axis++)
        placement.on[axis].pending = PENDING_NONE;
    return placement;
}

static void append_rounding(struct graph *graph, struct node where, struct value *sum,
                            struct value *rounded, struct placement placement)
{
    struct node *node = graph_append(graph, as_rounding(where, sum));

    node_produce(node, rounded);
    node_work_in(node, placement);
}

static struct node beside(const struct node *node)
{
    return (struct node){.layer = node->layer, .phase = node->phase, .stage = node->stage};
}

static void round_output(struct graph *graph, struct node *node, int output, struct reader reader)
{
    struct value *rounded = node->out[output], *sum = graph_value_like(graph, rounded);

    sum->dtype = DTYPE_EXACT;
    sum->producer = node;
    sum->stage = node->stage;
    node->out[output] = sum;
    append_rounding(graph, beside(node), sum, rounded,
                    rounding_placement(graph->arena, sum, reader));
}

static struct value *rounded_in_place(struct graph *graph, struct node where, struct value *sum)
{
    struct value *rounded = graph_value_like(graph, sum);

    rounded->dtype = DTYPE_F32;
    append_rounding(graph, where, sum, rounded, sum->placement);
    return rounded;
}

/* If one product gives all of a weight's gradient at once, no accumulator has to be exact. */
static bool is_whole_gradient(const struct value *gradient, int micro_batches)
{
    const struct node *node = gradient->producer;

    return micro_batches == 1 && node->op->rounds_sums && node->fellow_addends == 0 &&
           !placement_is_pending(&gradient->placement);
}

void rounding_insert(struct graph *graph, int micro_batches)
{
    const struct reader *readers = first_readers(graph);
    node_list before = graph->nodes;

    graph->nodes = (node_list){0};
    EACH (node, before) {
        assert(!node->gradient_of || node->in[0]->dtype == DTYPE_EXACT);
        if (node->gradient_of && is_whole_gradient(node->in[0], micro_batches))
            node->in[0] = rounded_in_place(graph, beside(node), node->in[0]);
        PUSH(graph->arena, graph->nodes, node);
        for (int o = 0; o < node->noutputs; o++) {
            struct value *value = node->out[o];

            if (!(node->op->exact_outputs & OPERAND(o)) || value->dtype == DTYPE_EXACT)
                continue;
            if (value->shape.ndims == 0)
                value->dtype = DTYPE_EXACT;
            else
                round_output(graph, node, o, readers[value->id]);
        }
    }
    graph->objective.count = 0; /* its terms are reported, and what adds them up is of no use */
}

void rounding_finish_gradients(struct graph *graph)
{
    EACH (parameter, graph->parameters) {
        struct node where = {
            .layer = parameter->owner, .phase = PHASE_EPILOGUE, .stage = parameter->master->stage};

        if (parameter->gradient && parameter->gradient->dtype == DTYPE_EXACT)
            parameter->gradient = rounded_in_place(graph, where, parameter->gradient);
    }
}
