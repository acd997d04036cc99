/* flops.c: asks each op for its cost on whole operands. */
#include "report/flops.h"

#include "graph/op.h"

double model_flops(const struct graph *graph)
{
    double flops = 0;

    EACH (node, graph->nodes) {
        struct box whole[MAX_INPUTS + MAX_OUTPUTS] = {0};

        if (!node->op->flops || node->recomputes || node->forward_only ||
            node_operand_with_samples(node) < 0)
            continue;
        EACH_OPERAND (i, node)
            whole[i] = shape_bind(&node_operand(node, i)->shape, (struct binding){.samples = 1});
        flops += node->op->flops(node, whole) *
                 (1 - (node->op->repeated_share ? node->op->repeated_share(node) : 0));
    }
    return flops;
}
