/* fusion.c: first the ops' own hooks. Then each node that only adds takes over its producer's work,
 * and pruning removes the producer. The late hooks come last. */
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
    node->leaves = source->leaves;
    node->fellow_addends = source->fellow_addends;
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

static void fuse_rounding(struct node *node, const int *readers)
{
    const struct node *source = sole_source(node, 0, readers);

    if (source && source->op->rounds_sums)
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

struct order {
    struct graph *graph;
    bool *placed;       /* by node id */
    node_list *waiting; /* likewise: those that are to follow the node */
};

/* Appends it after whatever it reads. */
static void put_in_order(const struct order *o, struct node *node)
{
    if (!node || !node->op || o->placed[node->id])
        return;
    o->placed[node->id] = true;
    EACH_INPUT (i, node)
        put_in_order(o, node->in[i]->producer);
    PUSH(o->graph->arena, o->graph->nodes, node);
    EACH (follower, o->waiting[node->id])
        put_in_order(o, follower);
}

/* Hooks may leave a reader before its producer, which is then moved up. But a node that only
 * handles a weight's gradient, as an accumulation does, is moved down instead: nothing but the
 * optimizer waits for it. */
static void restore_order(struct graph *graph)
{
    node_list before = graph->nodes;
    struct order o = {.graph = graph,
                      .placed = NEW_ARRAY(graph->arena, bool, graph->node_ids),
                      .waiting = NEW_ARRAY(graph->arena, node_list, graph->node_ids)};

    graph->nodes = (node_list){0};
    EACH (node, before) {
        const struct value *x = node->in[0];

        if (node->op && node->phase >= PHASE_WEIGHT_GRAD && node->ninputs == 1 && x->is_gradient &&
            !shape_has_samples(&x->shape) && !o.placed[x->producer->id])
            PUSH(graph->arena, o.waiting[x->producer->id], node);
        else
            put_in_order(&o, node);
    }
}

static void run_hooks(struct fusion fusion, bool late)
{
    struct graph *graph = fusion.graph;

    fusion.readers = list_readers(graph);
    fusion.value_count = graph->values.count;
    for (int n = 0, count = graph->nodes.count; n < count; n++) {
        const struct op *op = graph->nodes.at[n]->op;

        if (op && (late ? op->fuse_late : op->fuse))
            (late ? op->fuse_late : op->fuse)(&fusion, graph->nodes.at[n]);
    }
    restore_order(graph);
}

static void fold_additions(struct graph *graph)
{
    const int *readers = graph_count_readers(graph);

    EACH (node, graph->nodes)
        switch (node->op->adds) {
        case ADDS_NOTHING:
            break;
        case ADDS_BIAS:
            if (may_fuse(graph, node))
                fuse_addition(node, 0, readers);
            break;
        case ADDS_TENSOR:
            if (may_fuse(graph, node) && !fuse_addition(node, 1, readers))
                fuse_addition(node, 0, readers);
            break;
        case ADDS_TO_ACCUMULATOR:
            fuse_accumulation(node, readers);
            break;
        case ADDS_ROUNDING:
            fuse_rounding(node, readers);
            break;
        }
    graph_prune(graph);
}

void fusion_run(struct fusion fusion)
{
    run_hooks(fusion, false);
    fold_additions(fusion.graph);
    run_hooks(fusion, true);
}
