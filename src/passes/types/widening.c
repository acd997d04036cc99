/* widening.c: one sweep over the nodes. */
#include "passes/types/widening.h"

#include "graph/rules.h"
#include "ops/ops.h"

/* Gives a dequantization the rules by which its result lies so. Only one axis can cut columns into
 * pieces that share blocks; across any further one the result is whole, for a reshard to cut. */
static void follow(struct arena *arena, struct node *node, const struct placement *placement,
                   const struct axes *axes)
{
    const struct shape *shape = &node->out[0]->shape;
    int columns = shape->ndims - 1;

    for (int axis = 0; axis < axes->count; axis++) {
        struct axis_placement on = placement->on[axis];
        struct rule rule = {.label = operand_label(node, 1, on.dim), .ranges = on.ranges};

        if (on.dim == columns && !on.ranges)
            rule.ranges = ranges_even(arena, shape->dim[columns], 1, axes->at[axis].degree);
        if (on.split && (on.dim != columns || !placement_outer_axes(placement, shape, axes, axis)))
            node->rule[axis] = rule;
    }
    node_apply_rules(arena, node);
}

static void add_blocks(struct graph *graph, struct parameter *parameter, const struct axes *axes)
{
    struct value *master = parameter->master, plain = *master;
    struct shape shape = master->shape;

    shape.dim[shape.ndims - 1] =
        ceil_div(shape_width(&shape), BLOCK_COLUMNS) * block_words(parameter->storage);
    parameter->blocks = graph_value(graph, master->name, shape, DTYPE_I32);
    parameter->blocks->parameter = parameter;
    parameter->blocks->lifetime = LIVES_RUN;
    parameter->blocks->stage = master->stage;

    struct node in_place = as_dequantization(
        graph->arena, (struct node){.ninputs = 1, .out = {&plain}, .noutputs = 1}, parameter);
    follow(graph->arena, &in_place, &master->placement, axes);
    parameter->blocks->placement = node_wants(graph->arena, &in_place, 0);
}

/* Our own kernels widen a matrix as they read it. Libraries take one type, and so does the bias
 * that a product adds. */
static bool needs_converting(const struct node *reader, const struct value *weight, bool on_gpu)
{
    if (weight->dtype == reader->weight_type)
        return false;
    return weight->dtype == DTYPE_QUANTIZED || reader->weight_type != DTYPE_F32 ||
           weight->shape.ndims < 2 || (on_gpu && reader->op->flops);
}

static struct value *convert(struct graph *graph, const struct node *reader, int input,
                             const struct axes *axes)
{
    struct value *weight = reader->in[input];
    struct placement wanted = node_wants(graph->arena, reader, input);
    struct node beside = {.layer = reader->layer, .phase = reader->phase, .stage = reader->stage};
    bool is_quantized = weight->dtype == DTYPE_QUANTIZED;
    struct node *node = graph_append(
        graph, is_quantized ? as_dequantization(graph->arena, beside, weight->parameter)
                            : as_cast(beside, weight));
    struct value *converted =
        node_produce(node, graph_value(graph, weight->name, weight->shape, reader->weight_type));

    if (is_quantized)
        follow(graph->arena, node, &wanted, axes);
    else
        node_work_in(node, wanted);
    return converted;
}

void widening_insert(struct graph *graph, const struct axes *const *axes, const bool *on_gpu)
{
    node_list before = graph->nodes;

    EACH (parameter, graph->parameters) {
        parameter->is_read_as_kept = parameter->master->dtype != DTYPE_F32;
        if (parameter->master->dtype == DTYPE_QUANTIZED)
            add_blocks(graph, parameter, axes[parameter->master->stage]);
    }
    graph->nodes = (node_list){0};
    EACH (node, before) {
        EACH_INPUT (i, node) {
            const struct parameter *parameter = node->in[i]->parameter;

            if (parameter && parameter->is_read_as_kept &&
                needs_converting(node, node->in[i], on_gpu[node->stage]))
                node->in[i] = convert(graph, node, i, axes[node->stage]);
        }
        PUSH(graph->arena, graph->nodes, node);
    }
}
