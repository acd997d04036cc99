/* graph.c: building and querying the graph. */
#include "graph/graph.h"

#include "graph/op.h"

struct value *graph_value(struct graph *graph, const char *name, struct shape shape,
                          enum dtype dtype)
{
    struct value *value = NEW(graph->arena, struct value);

    *value =
        (struct value){.id = graph->values.count, .name = name, .shape = shape, .dtype = dtype};
    PUSH(graph->arena, graph->values, value);
    return value;
}

struct value *graph_value_like(struct graph *graph, const struct value *model)
{
    struct value *value = graph_value(graph, model->name, model->shape, model->dtype);

    value->placement = model->placement;
    value->input = model->input;
    value->limit = model->limit;
    value->is_statistic = model->is_statistic;
    value->is_gradient = model->is_gradient;
    value->is_local = model->is_local;
    value->spare_share = model->spare_share;
    return value;
}

double value_bytes(const struct value *value, struct binding binding)
{
    struct box box = shape_bind(&value->shape, binding);

    return (double)box_count(&box) * (double)dtype_size(value->dtype);
}

static int64_t stack_width(const struct stack *stack)
{
    int64_t width = 0;

    for (int i = 0; i < stack->count; i++)
        width += shape_width(&stack->at[i]->shape);
    return width;
}

int64_t value_pitch(const struct value *value, const struct box *piece)
{
    enum { PADDED_MULTIPLE = 64 }; /* 128 bytes of a 16-bit type: a GPU's cache line */
    int64_t width = piece->ndims ? range_size(piece->at[piece->ndims - 1]) : 1;

    if (value->stack) /* on every rank, the pieces' widths are in the wholes' proportions */
        return width * stack_width(value->stack) / shape_width(&value->shape);
    return value->pads_rows ? round_up(width, PADDED_MULTIPLE) : width;
}

int64_t value_storage(const struct value *value, const struct box *piece)
{
    struct box rows = *piece;

    rows.ndims = MAX(rows.ndims - 1, 0);
    return box_count(&rows) * value_pitch(value, piece) * dtype_size(value->dtype);
}

struct node *graph_append(struct graph *graph, struct node node)
{
    struct node *copy = arena_copy(graph->arena, &node, 1, sizeof node);

    copy->id = graph->node_ids++;
    node_become(copy, node.op, node.in);
    PUSH(graph->arena, graph->nodes, copy);
    return copy;
}

struct value *node_produce(struct node *node, struct value *value)
{
    assert(node->noutputs < MAX_OUTPUTS);
    node->out[node->noutputs++] = value;
    value->producer = node;
    value->stage = node->stage;
    if (phase_is_per_step(node->phase))
        value->lifetime = LIVES_STEP;
    return value;
}

int node_operand_with_samples(const struct node *node)
{
    EACH_OPERAND (i, node)
        if (shape_has_samples(&node_operand(node, i)->shape))
            return i;
    return -1;
}

struct parameter *layer_find_parameter(const struct layer *layer, const char *role)
{
    EACH (held, layer->parameters)
        if (same_text(held.role, role))
            return held.parameter;
    return NULL;
}

enum dtype node_reads_as(const struct node *node, const struct value *value)
{
    if (value->parameter)
        return value->parameter->is_read_as_kept ? value->dtype : node->weight_type;
    if (!dtype_is_float(value->dtype) || value->is_statistic || node->operand_type == DTYPE_F32)
        return value->dtype;
    return node->operand_type;
}

int *graph_count_readers(const struct graph *graph)
{
    int *readers = NEW_ARRAY(graph->arena, int, graph->values.count);

    EACH (node, graph->nodes)
        EACH_INPUT (i, node)
            readers[node->in[i]->id]++;
    return readers;
}

enum need { NEEDED_NEVER, NEEDED_FORWARD_ONLY, NEEDED_ALWAYS };

static enum need *needs_of_results(const struct graph *graph)
{
    enum need *needs = NEW_ARRAY(graph->arena, enum need, graph->values.count);

    EACH (output, graph->outputs)
        EACH (part, output->parts)
            needs[part->id] = output->forward_only ? NEEDED_FORWARD_ONLY : NEEDED_ALWAYS;
    EACH (term, graph->objective)
        needs[term->id] = NEEDED_ALWAYS;
    EACH (parameter, graph->parameters)
        if (parameter->gradient)
            needs[parameter->gradient->id] = NEEDED_ALWAYS;
    EACH (kept, graph->persistent)
        needs[kept.value->id] = NEEDED_ALWAYS;
    return needs;
}

static enum need need_of_node(const struct node *node, const enum need *needs)
{
    enum need need = NEEDED_NEVER;

    if (node->noutputs == 0)
        return node->forward_only ? NEEDED_FORWARD_ONLY : NEEDED_ALWAYS;
    for (int i = 0; i < node->noutputs; i++)
        need = MAX(need, needs[node->out[i]->id]);
    /* What crosses between stages is part of the timeline, which every pass follows. */
    if (need && node->ninputs && node->in[0]->producer && node->in[0]->stage != node->stage)
        return NEEDED_ALWAYS;
    return need;
}

void graph_prune(struct graph *graph)
{
    enum need *needs = needs_of_results(graph);
    int first_kept = graph->nodes.count;

    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        struct node *node = graph->nodes.at[n];
        enum need need = need_of_node(node, needs);

        if (need == NEEDED_NEVER)
            continue;
        node->forward_only = need == NEEDED_FORWARD_ONLY;
        EACH_INPUT (i, node)
            needs[node->in[i]->id] = MAX(needs[node->in[i]->id], need);
        graph->nodes.at[--first_kept] = node;
    }
    graph->nodes.at += first_kept;
    graph->nodes.count -= first_kept;
    graph->nodes.capacity -= first_kept;
}

void graph_add_layer(struct graph *graph, struct layer *layer)
{
    layer->index = graph->layers.count;
    name_table_set(graph->arena, &graph->layer_indices, layer->path, layer->index);
    PUSH(graph->arena, graph->layers, layer);
}

void graph_add_parameter(struct graph *graph, struct parameter *parameter)
{
    parameter->index = graph->parameters.count;
    name_table_set(graph->arena, &graph->parameter_indices, parameter->name, parameter->index);
    PUSH(graph->arena, graph->parameters, parameter);
    PUSH(graph->arena, graph->persistent, (struct persistent){parameter->master, parameter});
}

struct data_input *graph_add_input(struct graph *graph, const char *name, enum input_role role,
                                   struct shape shape, enum dtype dtype)
{
    struct data_input *input = NEW(graph->arena, struct data_input);

    *input = (struct data_input){.name = name,
                                 .index = graph->inputs.count,
                                 .role = role,
                                 .value = graph_value(graph, name, shape, dtype)};
    input->value->input = input;
    PUSH(graph->arena, graph->inputs, input);
    return input;
}

struct value *graph_add_state(struct graph *graph, struct parameter *parameter, const char *role)
{
    struct value *state = graph_value_like(graph, parameter->master);

    state->name = arena_printf(graph->arena, "%s/%s", role, parameter->name);
    state->stage = parameter->master->stage;
    state->lifetime = LIVES_RUN;
    state->is_statistic = true;
    PUSH(graph->arena, parameter->state, state);
    PUSH(graph->arena, graph->persistent, (struct persistent){state, parameter});
    return state;
}

struct graph_output *graph_report(struct graph *graph, struct graph_output declared,
                                  struct value *part)
{
    struct graph_output *output = graph_find_output(graph, declared.name);

    if (!output) {
        output = arena_copy(graph->arena, &declared, 1, sizeof declared);
        output->index = graph->outputs.count;
        PUSH(graph->arena, graph->outputs, output);
    }
    assert(output->total == declared.total);
    if (!part)
        return output;
    assert(!part->output);
    assert(output->total == TOTAL_NONE ||
           (part->shape.ndims == (output->total == TOTAL_IMBALANCE) && part->is_statistic));
    part->output = output;
    PUSH(graph->arena, output->parts, part);
    return output;
}

struct graph_output *graph_find_output(const struct graph *graph, const char *name)
{
    EACH (output, graph->outputs)
        if (same_text(output->name, name))
            return output;
    return NULL;
}

struct layer *graph_find_layer(const struct graph *graph, const char *path)
{
    int index = name_table_find(&graph->layer_indices, path);

    return index == NOT_FOUND ? NULL : graph->layers.at[index];
}

struct parameter *graph_find_parameter(const struct graph *graph, const char *name)
{
    int index = name_table_find(&graph->parameter_indices, name);

    return index == NOT_FOUND ? NULL : graph->parameters.at[index];
}

struct data_input *graph_input(const struct graph *graph, enum input_role role)
{
    EACH (input, graph->inputs)
        if (input->role == role)
            return input;
    return NULL;
}

int64_t graph_parameter_count(const struct graph *graph)
{
    int64_t count = 0;

    EACH (parameter, graph->parameters)
        count += shape_count(&parameter->master->shape);
    return count;
}
