/* loss_terms.c: carries factors back through the nodes that add and scale losses. */
#include "passes/exact/loss_terms.h"

#include "graph/op.h"

static bool combines_losses(const struct node *node)
{
    return node->ninputs > 0 && node->in[0]->shape.ndims == 0;
}

static void separate(struct graph *graph, struct graph_output *output)
{
    double *by_id = NEW_ARRAY(graph->arena, double, graph->values.count);
    bool *is_reached = NEW_ARRAY(graph->arena, bool, graph->values.count);
    LIST(double) factors = {0};

    EACH (part, output->parts) {
        by_id[part->id] = 1;
        is_reached[part->id] = true;
        part->output = NULL;
    }
    output->parts = (value_list){0};
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const struct node *node = graph->nodes.at[n];

        for (int o = 0; o < node->noutputs; o++) {
            struct value *loss = node->out[o];
            double factor = by_id[loss->id];

            if (!is_reached[loss->id])
                continue;
            if (!combines_losses(node)) {
                loss->output = output;
                PUSH(graph->arena, output->parts, loss);
                PUSH(graph->arena, factors, factor);
                continue;
            }
            EACH_INPUT (i, node) {
                by_id[node->in[i]->id] +=
                    node->op->factor ? factor * node->op->factor(node) : factor;
                is_reached[node->in[i]->id] = true;
            }
        }
    }
    output->factors = factors.at;
}

void loss_terms_separate(struct graph *graph)
{
    EACH (output, graph->outputs)
        if (output->total == TOTAL_SUM && output->parts.count)
            separate(graph, output);
}
