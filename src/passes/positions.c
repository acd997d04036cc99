/* positions.c: reads the signatures, and asks the ops that mix positions. */
#include "passes/positions.h"

#include "graph/rules.h"

static bool mixes_positions(const struct node *node)
{
    EACH_OPERAND (i, node) {
        const struct shape *shape = &node_operand(node, i)->shape;

        for (int dim = 0; dim < shape->ndims; dim++)
            if (shape->kind[dim] == EXTENT_POSITIONS &&
                !label_is_independent(node, operand_label(node, i, dim)))
                return true;
    }
    return false;
}

static bool is_causal(const struct node *node)
{
    return node->op->is_causal && node->op->is_causal(node);
}

bool positions_may_be_padded(const struct graph *graph)
{
    EACH (node, graph->nodes)
        if (node->phase == PHASE_FORWARD && !is_causal(node) && mixes_positions(node))
            return false;
    return true;
}

static bool sees_other_examples(const struct node *node, bool trains)
{
    if (trains && node->op->is_random && node->op->is_random(node))
        return true;
    if (node->op->loss == LOSS_OVER_TARGETS || node->op->stops_gradient)
        return !is_causal(node) && mixes_positions(node);
    return mixes_positions(node) && !(is_causal(node) && node->op->positions_input);
}

static struct value *positions_input(struct graph *graph)
{
    const struct data_input *tokens = graph_input(graph, INPUT_TOKENS);
    struct data_input *input = graph_input(graph, INPUT_POSITIONS);

    if (input)
        return input->value;
    input = NEW(graph->arena, struct data_input);
    *input = (struct data_input){
        .name = "positions",
        .index = graph->inputs.count,
        .role = INPUT_POSITIONS,
        .value = graph_value(graph, "positions", tokens->value->shape, DTYPE_I32)};
    input->value->input = input;
    PUSH(graph->arena, graph->inputs, input);
    return input->value;
}

static void give_positions(struct graph *graph, struct node *node)
{
    if (!node->op->positions_input)
        return;
    node->in[node->op->positions_input] = positions_input(graph);
    node->ninputs = MAX(node->ninputs, node->op->positions_input + 1);
}

bool positions_separate_examples(struct graph *graph, bool trains)
{
    EACH (node, graph->nodes)
        if (sees_other_examples(node, trains))
            return false;
    EACH (node, graph->nodes)
        give_positions(graph, node);
    return true;
}

void positions_separate_texts(struct graph *graph)
{
    EACH (node, graph->nodes)
        if (!node->op->cached_inputs)
            give_positions(graph, node);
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
        if (mixes_positions(node) && !(is_causal(node) && node->op->cached_inputs))
            return false;
        EACH_INPUT (i, node)
            needed[node->in[i]->id] = true;
    }
    return true;
}
