/* positions.c: reads the signatures, and asks the ops that mix positions. */
#include "passes/positions.h"

#include "graph/rules.h"

/* As where a learned table with a row for each position is added. */
static bool has_fixed_extent(const struct node *node, char label)
{
    EACH_OPERAND (i, node) {
        int dim = operand_dim(node, i, label);

        if (dim >= 0 && node_operand(node, i)->shape.kind[dim] == EXTENT_FIXED)
            return true;
    }
    return false;
}

static bool treats_each_alike(const struct node *node, char label)
{
    return label_is_independent(node, label) && !label_is_grained(node, label) &&
           !has_fixed_extent(node, label);
}

static bool mixes_positions(const struct node *node)
{
    EACH_OPERAND (i, node) {
        const struct shape *shape = &node_operand(node, i)->shape;

        for (int dim = 0; dim < shape->ndims; dim++)
            if (shape->kind[dim] == EXTENT_POSITIONS &&
                !treats_each_alike(node, operand_label(node, i, dim)))
                return true;
    }
    return false;
}

/* An op that can be causal goes along dimension 1. That need not be where the positions are. */
static bool goes_along_positions(const struct node *node)
{
    EACH_INPUT (i, node) {
        const struct shape *shape = &node->in[i]->shape;

        for (int dim = 1; dim < shape->ndims && shape_has_samples(shape); dim++)
            if ((shape->kind[dim] == EXTENT_POSITIONS) != (dim == 1))
                return false;
    }
    return node->op->is_causal;
}

static bool is_causal(const struct node *node)
{
    return goes_along_positions(node) && node->op->is_causal(node);
}

bool positions_may_be_padded(const struct graph *graph)
{
    EACH (node, graph->nodes)
        if (node->phase == PHASE_FORWARD && !is_causal(node) && mixes_positions(node))
            return false;
    return true;
}

bool positions_may_be_fewer(const struct graph *graph)
{
    EACH (node, graph->nodes)
        if (!node->op->has_no_kernel && !goes_along_positions(node) && mixes_positions(node))
            return false;
    return true;
}

const struct node *positions_first_summed(const struct graph *graph)
{
    EACH (node, graph->nodes) {
        if (node->phase != PHASE_FORWARD || !node->signature ||
            !shape_has_samples(&node->out[0]->shape))
            continue;
        EACH_INPUT (i, node)
            for (int dim = 0; dim < node->in[i]->shape.ndims; dim++) {
                char label = operand_label(node, i, dim);

                if (node->in[i]->shape.kind[dim] == EXTENT_POSITIONS && label != NO_LABEL &&
                    operand_dim(node, node->ninputs, label) < 0)
                    return node;
            }
    }
    return NULL;
}

static bool is_random(const struct node *node)
{
    return node->op->is_random && node->op->is_random(node);
}

/* [samples, positions, features] */
static bool reads_sequence(const struct node *node)
{
    const struct shape *first = &node->in[node_next_operand(node, 0)]->shape;

    return first->ndims == 3 && first->kind[1] == EXTENT_POSITIONS;
}

static bool sees_other_examples(const struct node *node, bool drops)
{
    if (drops && is_random(node) && !(node->op->origins_input && reads_sequence(node)))
        return true;
    if (node->op->loss == LOSS_OVER_TARGETS || node->op->loss == LOSS_OVER_PAIRS ||
        node->op->stops_gradient)
        return !is_causal(node) && mixes_positions(node);
    return mixes_positions(node) &&
           !(is_causal(node) && (node->op->positions_input || node->op->lengths_input));
}

/* The graph gains the input, with an integer for each token, when a node first takes it. */
static void give_input(struct graph *graph, struct node *node, int place, enum input_role role)
{
    static const char *const names[] = {
        [INPUT_POSITIONS] = "positions", [INPUT_ORIGINS] = "origins", [INPUT_LENGTHS] = "lengths"};
    const struct data_input *input = graph_input(graph, role);

    if (!input)
        input = graph_add_input(graph, names[role], role,
                                graph_input(graph, INPUT_TOKENS)->value->shape, DTYPE_I32);
    node->in[place] = input->value;
    node->ninputs = MAX(node->ninputs, place + 1);
}

static bool takes_positions(const struct node *node)
{
    return node->op->positions_input && reads_sequence(node);
}

static void give_positions(struct graph *graph, struct node *node)
{
    if (takes_positions(node))
        give_input(graph, node, node->op->positions_input, INPUT_POSITIONS);
}

int positions_separate_documents(struct graph *graph, struct error *err)
{
    EACH (node, graph->nodes) {
        if (takes_positions(node) && mixes_positions(node) && !is_causal(node))
            return FAIL(err, node->layer->loc,
                        "%s: data.document_mask needs causal attention; remove it, or causal = "
                        "false",
                        node->layer->path);
        if (!takes_positions(node) && !node->op->loss && !node->op->stops_gradient &&
            !node->op->lengths_input && mixes_positions(node))
            return FAIL(err, node->layer->loc,
                        "%s: this %s works across a sample's positions, and cannot keep documents "
                        "apart; remove data.document_mask",
                        node->layer->path, node->layer->op_name);
        give_positions(graph, node);
    }
    return 0;
}

const struct node *positions_joining_examples(const struct graph *graph, bool drops)
{
    EACH (node, graph->nodes)
        if (sees_other_examples(node, drops))
            return node;
    return NULL;
}

bool positions_separate_examples(struct graph *graph, bool drops)
{
    if (positions_joining_examples(graph, drops))
        return false;
    EACH (node, graph->nodes) {
        give_positions(graph, node);
        if (drops && is_random(node))
            give_input(graph, node, node->op->origins_input, INPUT_ORIGINS);
    }
    return true;
}

void positions_give_lengths(struct graph *graph)
{
    EACH (node, graph->nodes)
        if (node->op->lengths_input && is_causal(node))
            give_input(graph, node, node->op->lengths_input, INPUT_LENGTHS);
}

void positions_separate_texts(struct graph *graph)
{
    EACH (node, graph->nodes)
        if (!runs_from_cache(node->op))
            give_positions(graph, node);
}

/* Each input but a weight must be cached, or be read at the result's own positions. A mask of keys
 * is neither. */
static bool needs_only_cache(const struct node *node)
{
    if (!is_causal(node) || !runs_from_cache(node->op))
        return false;
    EACH_INPUT (i, node)
        if (!(node->op->cached_inputs & OPERAND(i)) && shape_has_samples(&node->in[i]->shape) &&
            operand_dim(node, i, operand_label(node, node->ninputs, 1)) < 0)
            return false;
    return true;
}

bool positions_may_be_cached(const struct graph *graph, const struct value *result)
{
    bool *needed = NEW_ARRAY(graph->arena, bool, graph->values.count);

    needed[result->id] = true;
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const struct node *node = graph->nodes.at[n];
        bool is_needed = false;

        for (int o = 0; o < node->noutputs; o++)
            is_needed |= needed[node->out[o]->id];
        if (!is_needed)
            continue;
        if (mixes_positions(node) && !needs_only_cache(node))
            return false;
        EACH_INPUT (i, node)
            needed[node->in[i]->id] = true;
    }
    return true;
}
