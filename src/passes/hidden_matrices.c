/* hidden_matrices.c: finds the parameters that one product reads, and walks back from each loss to
 * its head. */
#include "passes/hidden_matrices.h"

#include "graph/op.h"

/* What the node's loss compares with the targets; NULL if it has none. */
static const struct value *prediction_of(const struct node *node)
{
    bool compares_inputs = node->op->loss == LOSS_OVER_ELEMENTS && node->ninputs > 1;

    return compares_inputs ? node->in[0] : node->layer->logits;
}

/* The input that the node only adjusts, as a bias, a softcap, a reshape or a learned scale does; or
 * else NULL. */
static const struct value *adjusted_input(const struct node *node)
{
    const struct value *x = node->in[node->ninputs > 1 && !shape_has_samples(&node->in[0]->shape)];

    EACH_INPUT (i, node)
        if (node->in[i] != x && node->op->adds != ADDS_BIAS &&
            (node->in[i]->parameter || shape_has_samples(&node->in[i]->shape)))
            return NULL;
    return !node->op->flops && shape_count(&x->shape) == shape_count(&node->out[0]->shape) ? x
                                                                                           : NULL;
}

static void leave_out_head(const struct graph *graph, const struct value *prediction,
                           bool *is_hidden)
{
    const struct node *node = prediction->producer;

    while (node && adjusted_input(node))
        node = adjusted_input(node)->producer;
    if (!node)
        return;

    const struct layer *head = node->layer->adapts ? node->layer->adapts : node->layer;
    EACH (parameter, graph->parameters)
        if (parameter->owner == head || parameter->owner->adapts == head)
            is_hidden[parameter->index] = false;
}

const bool *hidden_matrices_find(const struct graph *graph)
{
    bool *is_hidden = NEW_ARRAY(graph->arena, bool, graph->parameters.count);
    const struct node **first_reader =
        NEW_ARRAY(graph->arena, const struct node *, graph->parameters.count);

    EACH (node, graph->nodes)
        EACH_INPUT (i, node) {
            const struct parameter *parameter = node->in[i]->parameter;

            if (!parameter || node->phase != PHASE_FORWARD)
                continue;
            if (!first_reader[parameter->index])
                first_reader[parameter->index] = node;
            is_hidden[parameter->index] =
                first_reader[parameter->index] == node && node->op->flops &&
                (parameter->master->shape.ndims == 2 || node->op->experts_label);
        }
    EACH (node, graph->nodes)
        if (node->phase == PHASE_FORWARD && prediction_of(node))
            leave_out_head(graph, prediction_of(node), is_hidden);
    return is_hidden;
}
