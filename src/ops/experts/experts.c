/* experts.c: the layer, and its products. In the signatures k counts a token's picks, s its slots
 * for hidden rows, e the experts, d the features and f the hidden ones. */
#include "ops/experts/experts.h"

#include "graph/rules.h"
#include "ops/builder.h"
#include "ops/experts/routing.h"

/* One of the experts' matrices: [experts, n, k]. */
static int stack_operand(const struct node *node)
{
    return operand_with_label(node, 'e');
}

/* An expert's picks, if all get equally many. */
static double even_picks(const struct node *node, const struct box *operands)
{
    return (double)box_count(&operands[EXPERTS_PICKS]) / (double)node_expert_count(node);
}

static double flops(const struct node *node, const struct box *operands)
{
    int products = 1;

    if (node->op == &op_experts || node->op == &op_experts_input_grad)
        products += node->op == &op_experts || node->noutputs > EXPERTS_DX ? 2 : 0;
    return 2.0 * products * even_picks(node, operands) *
           (double)box_count(&operands[stack_operand(node)]);
}

static double side(const struct node *node, const struct box *operands)
{
    const struct box *stack = &operands[stack_operand(node)];
    double m = even_picks(node, operands);
    double n = (double)range_size(stack->at[1]), k = (double)range_size(stack->at[2]);

    return 3 * m * n * k / MAX(m * n + n * k + k * m, 1);
}

static int64_t most_experts_held(const struct node *node, const struct axes *axes)
{
    int64_t most = node_expert_count(node);

    for (int depth = 0; depth < axes->count; depth++) {
        int axis = axes_nested(axes, EXTENT_FIXED, depth);
        const struct rule *rule = &node->rule[axis];

        if (rule->label != 'e')
            continue;
        most = rule->ranges ? 1 : ceil_div(most, axes->at[axis].degree);
        for (int i = 0; rule->ranges && i < rule->ranges->count; i++)
            most = MAX(most, range_size(rule->ranges->at[i]));
    }
    return most;
}

/* A token's picks differ, so it has no more on a rank than that has experts. */
static void fit_slots(const struct fusion *fusion, struct node *node)
{
    int64_t top = shape_width(&node->in[EXPERTS_PICKS]->shape);
    int64_t held = most_experts_held(node, fusion->axes[node->stage]), slots = MIN(top, held);

    for (int o = 0; o < node->noutputs; o++) {
        int dim = operand_dim(node, node->ninputs + o, 's');

        if (dim >= 0) {
            node->out[o]->shape.dim[dim] = slots;
            node->out[o]->spare_share =
                1 - (double)(top * held) / (double)(node_expert_count(node) * slots);
        }
    }
}

/* picks, x, the gradient of gate[e] x or of up[e] x > that of gate or up. */
const struct op op_experts_weight_grad = {
    .name = "experts_weight_grad",
    .signature = "*k,*d,*sf>efd",
    .splits = "*ef",
    .experts_label = 'e',
    .flops = flops,
    .side = side,
    .accumulates = true,
};

/* picks, dy, hidden > the gradient of down. */
const struct op op_experts_down_grad = {
    .name = "experts_down_grad",
    .signature = "*k,*d,*sf>edf",
    .splits = "*ef",
    .experts_label = 'e',
    .flops = flops,
    .side = side,
    .accumulates = true,
};

const struct op op_experts_input_grad = {
    .name = "experts_input_grad",
    .signature = "*k,*d,*k,efd,efd,edf,*sf,*sf>*sf,*sf,*sf,*k,*d",
    .splits = "*ef",
    .experts_label = 'e',
    .returned_outputs = OPERAND(EXPERTS_DX),
    .rounds_within = true, /* on a GPU, the hidden rows' gradient, from which dweights comes */
    .flops = flops,
    .side = side,
    .fuse = fit_slots,
};

static void grad(struct backward *b)
{
    static const char *const names[] = {"hidden", "d(gate)", "d(up)"};
    struct value *const *in = b->node->in, *const *out = b->node->out;
    struct value *picks = in[EXPERTS_PICKS], *x = in[EXPERTS_TOKENS], *dy = b->dy[EXPERTS_Y];
    struct node *node =
        BACKWARD_NODE(b, &op_experts_input_grad, picks, dy, in[EXPERTS_WEIGHTS], in[EXPERTS_GATE],
                      in[EXPERTS_UP], in[EXPERTS_DOWN], out[EXPERTS_GATED], out[EXPERTS_UPPED]);

    for (int o = 0; o < COUNT(names); o++)
        node_produce(node, graph_value_like(b->graph, out[EXPERTS_GATED]))->name =
            arena_printf(b->graph->arena, "%s:%s", node->layer->path, names[o]);
    backward_yield(b, node, EXPERTS_WEIGHTS);
    if (b->wanted[EXPERTS_TOKENS])
        backward_yield(b, node, EXPERTS_TOKENS);
    GRADIENT(b, EXPERTS_GATE, &op_experts_weight_grad, picks, x, node->out[EXPERTS_DGATED]);
    GRADIENT(b, EXPERTS_UP, &op_experts_weight_grad, picks, x, node->out[EXPERTS_DUPPED]);
    GRADIENT(b, EXPERTS_DOWN, &op_experts_down_grad, picks, dy, node->out[EXPERTS_HIDDEN]);
}

const struct op op_experts = {
    .name = "experts",
    .signature = "*k,*d,*k,efd,efd,edf>*d,*sf,*sf",
    .splits = "*ef",
    .experts_label = 'e',
    .returned_outputs = OPERAND(EXPERTS_Y),
    .grad = grad,
    .flops = flops,
    .side = side,
    .fuse = fit_slots,
};

static int check_inputs(const struct layer_builder *b)
{
    for (int i = 0; i < b->ninputs; i++) {
        TRY(need_samples(b, i));
        TRY(need_features(b, i));
    }

    struct shape tokens = shape_drop_last(b->in[0]->shape);
    struct shape scored = shape_drop_last(b->in[1]->shape);
    if (!shape_equal(&tokens, &scored))
        return REFUSE(b,
                      "%s is %s, and its router's scores, %s, are %s; only the widths may differ",
                      b->in[0]->name, shape_format(&b->in[0]->shape).text, b->in[1]->name,
                      shape_format(&b->in[1]->shape).text);
    if (b->in[0]->shape.ndims == MAX_DIMS)
        return REFUSE(b, "%s has %d dimensions; experts take at most %d", b->in[0]->name, MAX_DIMS,
                      MAX_DIMS - 1);
    return 0;
}

static int add_stack(struct layer_builder *b, const char *role, int64_t rows, int64_t columns,
                     struct value **stack)
{
    struct shape shape = shape_append(MATRIX(shape_width(&b->in[1]->shape), rows), columns);

    return add_parameter(b,
                         (struct parameter_spec){
                             .role = role, .shape = shape, .deviation = 0.02, .init_key = "init"},
                         stack);
}

static int build(struct layer_builder *b, struct value **result)
{
    struct value *x = b->in[0], *gate, *up, *down, *picks, *weights;
    int64_t size = 0;

    TRY(check_inputs(b));
    TRY(key_size(b, "size", &size));
    TRY(routing_build(b, b->in[1], &picks, &weights));
    TRY(add_stack(b, "gate", size, shape_width(&x->shape), &gate));
    TRY(add_stack(b, "up", size, shape_width(&x->shape), &up));
    TRY(add_stack(b, "down", shape_width(&x->shape), size, &down));

    struct shape rows = shape_append(picks->shape, size);
    *result = APPLY(b, &op_experts, x->shape, picks, x, weights, gate, up, down);
    add_output(b, *result, "gate", rows)->is_local = true;
    add_output(b, *result, "up", rows)->is_local = true;
    return 0;
}

const struct layer_kind layer_experts = {
    .name = "experts",
    .keys = "size top renormalize balance init",
    .parameters = "gate up down",
    .inputs = "the tokens and a router's scores",
    .min_inputs = 2,
    .precision = PRECISION_WHITE,
    .impls = "hidden experts",
    .impl_labels = "fe",
    .build = build,
};
