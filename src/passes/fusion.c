/* fusion.c: first the ops' own hooks. Then each node that only adds takes over its producer's work,
 * and pruning removes the producer. */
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
    node->signature = source->signature;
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

static const node_list *list_readers(const struct graph *graph)
{
    const int *counts = graph_count_readers(graph);
    node_list *readers = NEW_ARRAY(graph->arena, node_list, graph->values.count);
    int64_t total = 0;

    for (int id = 0; id < graph->values.count; id++)
        total += counts[id];

    struct node **room = NEW_ARRAY(graph->arena, struct node *, total);
    for (int id = 0; id < graph->values.count; room += counts[id++])
        readers[id].at = room;
    EACH (node, graph->nodes)
        EACH_INPUT (i, node) {
            node_list *list = &readers[node->in[i]->id];

            list->at[list->count++] = node;
        }
    return readers;
}

/* Appends it after whatever it reads. */
static void put_in_order(struct graph *graph, struct node *node, bool *placed)
{
    if (!node || !node->op || placed[node->id])
        return;
    placed[node->id] = true;
    EACH_INPUT (i, node)
        put_in_order(graph, node->in[i]->producer, placed);
    PUSH(graph->arena, graph->nodes, node);
}

static void run_hooks(const struct fusion *fusion)
{
    struct graph *graph = fusion->graph;

    for (int n = 0, count = graph->nodes.count; n < count; n++)
        if (graph->nodes.at[n]->op && graph->nodes.at[n]->op->fuse)
            graph->nodes.at[n]->op->fuse(fusion, graph->nodes.at[n]);

    node_list before = graph->nodes;
    bool *placed = NEW_ARRAY(graph->arena, bool, graph->node_ids);
    graph->nodes = (node_list){0};
    EACH (node, before)
        put_in_order(graph, node, placed);
}

void fusion_run(struct graph *graph, struct binding binding, const struct axes *const *axes,
                const bool *on_gpu)
{
    run_hooks(&(struct fusion){.graph = graph,
                               .readers = list_readers(graph),
                               .value_count = graph->values.count,
                               .binding = binding,
                               .axes = axes,
                               .on_gpu = on_gpu});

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
