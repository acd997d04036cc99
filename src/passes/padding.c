/* padding.c: pads the operands of the ops that want it, and lets any other user veto that. */
#include "passes/padding.h"

#include "graph/op.h"

void padding_assign(struct graph *graph, const bool *on_gpu)
{
    EACH (node, graph->nodes)
        if (node->op->wants_padding && on_gpu[node->stage])
            EACH_OPERAND (i, node)
                node_operand(node, i)->pads_rows |= goes_by_pitch(node, i, true);
    EACH (node, graph->nodes)
        EACH_OPERAND (i, node)
            node_operand(node, i)->pads_rows &= goes_by_pitch(node, i, true);
}
