/* op.c: the helpers with which grad and fuse hooks change the graph. */
#include "graph/op.h"

struct node *backward_node(struct backward *backward, const struct op *op,
                           struct value *const in[MAX_INPUTS])
{
    struct node node = *backward->node;

    node.op = op;
    node.signature = NULL;
    node.phase = PHASE_INPUT_GRAD;
    memcpy(node.in, in, sizeof node.in);
    for (int axis = 0; axis < MAX_AXES; axis++)
        node.rule[axis].keeps_partial = false; /* every addend takes the whole gradient */
    return graph_append(backward->graph, node);
}

void backward_yield(struct backward *backward, struct node *node, int input)
{
    struct graph *graph = backward->graph;
    const struct value *of = backward->node->in[input];
    struct value *gradient =
        graph_value(graph, arena_printf(graph->arena, "d(%s)", of->name), of->shape, DTYPE_F32);

    if (!of->parameter) { /* earlier layers wait for it, so no schedule may defer the node */
        node->phase = PHASE_INPUT_GRAD;
        gradient->dtype = gradient_dtype(of, node_reads_as(backward->node, of));
    } else if (node->noutputs == 0) {
        node->phase = PHASE_WEIGHT_GRAD;
    }
    gradient->is_gradient = true;
    gradient->is_statistic = of->is_statistic;
    backward->gradients[input] = node_produce(node, gradient);
}

struct node *backward_emit(struct backward *backward, int input, const struct op *op,
                           struct value *const in[MAX_INPUTS])
{
    if (!backward->wanted[input])
        return NULL;

    struct node *node = backward_node(backward, op, in);
    backward_yield(backward, node, input);
    return node;
}

void grad_passes_through(struct backward *backward)
{
    EACH_INPUT (i, backward->node)
        backward->gradients[i] = backward->dy[0];
}

struct node *reader_with_op(const struct fusion *fusion, const struct value *value,
                            const struct op *op)
{
    node_list readers = readers_of(fusion, value);

    EACH (reader, readers)
        if (reader->op == op)
            return reader;
    return NULL;
}

bool may_fuse(const struct graph *graph, const struct node *node)
{
    EACH_OPERAND (i, node)
        if (graph->is_exact && dtype_size(node_operand(node, i)->dtype) == 2)
            return false;
    return true;
}

void node_become(struct node *node, const struct op *op, struct value *const in[MAX_INPUTS])
{
    node->op = op;
    node->noutputs = 0;
    memset(node->out, 0, sizeof node->out);
    memcpy(node->in, in, sizeof node->in);
    for (node->ninputs = MAX_INPUTS; node->ninputs > 0 && !in[node->ninputs - 1];)
        node->ninputs--;
}

bool split_alike(const struct node *a, const struct node *b)
{
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (a->rule[axis].label != b->rule[axis].label)
            return false;
    return true;
}

bool goes_by_pitch(const struct node *node, int operand, bool on_gpu)
{
    const struct op *op = node->op;

    return (on_gpu || op->is_pitched_on_cpu) &&
           (operand < node->ninputs ? op->pitched_inputs & OPERAND(operand)
                                    : op->pitched_outputs & OPERAND(operand - node->ninputs));
}
