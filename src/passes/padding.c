/* padding.c: pads the operands of the ops that want it, and lets any other user veto that. */
#include "passes/padding.h"

#include "graph/op.h"

static bool takes_padding(const struct node *node, int operand)
{
    return operand < node->ninputs ? node->op->pitched_inputs & OPERAND(operand)
                                   : node->op->pitched_outputs & OPERAND(operand - node->ninputs);
}

void padding_assign(struct graph *graph, const bool *on_gpu)
{
    EACH (node, graph->nodes)
        if (node->op->wants_padding && on_gpu[node->stage])
            EACH_OPERAND (i, node)
                node_operand(node, i)->pads_rows |= takes_padding(node, i);
    EACH (node, graph->nodes)
        EACH_OPERAND (i, node)
            node_operand(node, i)->pads_rows &= takes_padding(node, i);
}
