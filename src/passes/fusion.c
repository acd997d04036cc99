/* fusion.c: each reader takes over its producer's work, and pruning removes the producer. */
#include "passes/fusion.h"

#include "graph/op.h"

/* The producer of the node's input, if the node alone reads it, in the same program. */
static const struct node *sole_source(const struct node *node, int input, const int *readers)
{
    const struct value *value = node->in[input];
    const struct node *source = value->producer;

    if (!source || readers[value->id] != 1 || source->stage != node->stage ||
        source->phase != node->phase || source->noutputs != 1)
        return NULL;
    return source;
}

static void take_over(struct node *node, const struct node *source)
{
    node->op = source->op;
    node->layer = source->layer;
    node->settings = source->settings;
    node->operand_type = source->operand_type;
    node->weight_type = source->weight_type;
    node->ninputs = source->ninputs;
    node->has_works_in = source->has_works_in;
    node->works_in = source->works_in;
    memcpy(node->rule, source->rule, sizeof node->rule);
    memcpy(node->in, source->in, sizeof node->in);
}

/* The input at which the source can take what the node adds, or 0. Kernels add the bias before the
 * addend, and sums must keep their order. */
static int free_input(const struct node *node, const struct node *source)
{
    int addend = source->op->addend_input;
    int input = node->op->adds == ADDS_BIAS ? source->op->bias_input : addend;

    return (addend && source->in[addend]) || source->in[input] ? 0 : input;
}

/* Folds a node that adds two inputs into the producer of this one, if that can add the other. */
static bool fuse_addition(struct node *node, int input, const int *readers)
{
    const struct node *source = sole_source(node, input, readers);
    int place = source ? free_input(node, source) : 0;
    struct value *other = node->in[!input];

    if (!place)
        return false;
    take_over(node, source);
    node->in[place] = other;
    node->ninputs = MAX(node->ninputs, place + 1);
    return true;
}

static void fuse_accumulation(struct node *node, const int *readers)
{
    const struct node *source = sole_source(node, 0, readers);

    if (source && source->op->accumulates)
        take_over(node, source);
}

void fusion_run(struct graph *graph)
{
    const int *readers = graph_count_readers(graph);

    EACH (node, graph->nodes)
        switch (node->op->adds) {
        case ADDS_NOTHING:
            break;
        case ADDS_BIAS:
            fuse_addition(node, 0, readers);
            break;
        case ADDS_TENSOR:
            if (!fuse_addition(node, 1, readers))
                fuse_addition(node, 0, readers);
            break;
        case ADDS_TO_ACCUMULATOR:
            fuse_accumulation(node, readers);
            break;
        }
    graph_prune(graph);
}
