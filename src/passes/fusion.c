/* fusion.c: each reader takes over its producer's work, and pruning removes the producer. */
#include "passes/fusion.h"

#include "ops/ops.h"

/* The producer of the node's input, if the node alone reads it, in the same program. */
static const struct node *sole_source(const struct node *node, int input, const int *readers)
{
    const struct value *value = node->in[input];
    const struct node *source = value->producer;

    if (!source || readers[value->id] != 1 || source->stage != node->stage ||
        source->phase != node->phase || source->op->kernel == KERNEL_NONE)
        return NULL;
    return source;
}

static bool is_open_product(const struct node *source)
{
    return source && (source->op == &op_linear || source->op == &op_linear_input_grad) &&
           !source->attrs.has_addend;
}

/* `extra`, if any, becomes the last input. */
static void take_over(struct node *node, const struct node *source, struct value *extra)
{
    node->op = source->op;
    node->layer = source->layer;
    node->attrs = source->attrs;
    node->ninputs = source->ninputs;
    memcpy(node->in, source->in, sizeof node->in);
    if (extra)
        node->in[node->ninputs++] = extra;
}

void fusion_run(struct graph *graph)
{
    const int *readers = graph_count_readers(graph);

    EACH (node, graph->nodes) {
        const struct node *first = node->ninputs > 0 ? sole_source(node, 0, readers) : NULL;
        const struct node *second = node->ninputs > 1 ? sole_source(node, 1, readers) : NULL;

        if (node->op == &op_accumulate && first) {
            take_over(node, first, NULL);
        } else if (node->op == &op_bias && is_open_product(first) && !first->attrs.has_bias) {
            take_over(node, first, node->in[1]);
            node->attrs.has_bias = true;
        } else if (node->op == &op_add && (is_open_product(first) || is_open_product(second))) {
            bool takes_second = is_open_product(second);

            take_over(node, takes_second ? second : first, node->in[!takes_second]);
            node->attrs.has_addend = true;
        }
    }
    graph_prune(graph);
}
