/* hidden_matrices.c: counts each parameter's readers, and walks back from each loss to its head. */
#include "passes/hidden_matrices.h"

#include "graph/op.h"

/* What the node's loss compares with the targets; NULL if it has none. */
static const struct value *prediction_of(const struct node *node)
{
    return node->op->loss == LOSS_OVER_ELEMENTS ? node->in[0] : node->layer->logits;
}

/* As a bias, a scale or a softcap does. */
static bool only_adjusts(const struct node *node)
{
    return !node->op->flops && (node->ninputs == 1 || node->op->adds == ADDS_BIAS) &&
           shape_equal(&node->in[0]->shape, &node->out[0]->shape);
}

static void leave_out_head(const struct graph *graph, const struct value *prediction,
                           bool *is_hidden)
{
    const struct node *node = prediction->producer;

    while (node && only_adjusts(node))
        node = node->in[0]->producer;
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
    int *readers = NEW_ARRAY(graph->arena, int, graph->parameters.count);

    EACH (node, graph->nodes)
        EACH_INPUT (i, node) {
            const struct parameter *parameter = node->in[i]->parameter;

            if (parameter && node->phase == PHASE_FORWARD)
                is_hidden[parameter->index] = ++readers[parameter->index] == 1 && node->op->flops &&
                                              parameter->master->shape.ndims == 2;
        }
    EACH (node, graph->nodes)
        if (node->phase == PHASE_FORWARD && prediction_of(node))
            leave_out_head(graph, prediction_of(node), is_hidden);
    return is_hidden;
}
