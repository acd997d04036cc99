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

static bool is_multiplied(const struct node *node, int operand)
{
    bool is_of_down = operand == EXPERTS_DOWN || operand >= experts_a(EXPERTS_DOWN);

    return operand_dim(node, operand, 'e') >= 0 &&
           (is_of_down || node->op != &op_experts_input_grad || node->noutputs > EXPERTS_DX);
}

static double flops(const struct node *node, const struct box *operands)
{
    int64_t elements = 0;

    EACH_OPERAND (i, node)
        elements += is_multiplied(node, i) ? box_count(&operands[i]) : 0;
    return 2 * even_picks(node, operands) * (double)elements;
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
    .exact_outputs = OPERAND(0),
    .splits = "*ef",
    .experts_label = 'e',
    .flops = flops,
    .side = side,
    .accumulates = 1,
};

/* picks, dy, hidden > the gradient of down. */
const struct op op_experts_down_grad = {
    .name = "experts_down_grad",
    .signature = "*k,*d,*sf>edf",
    .exact_outputs = OPERAND(0),
    .splits = "*ef",
    .experts_label = 'e',
    .flops = flops,
    .side = side,
    .accumulates = 1,
};

/* The inputs from EXPERTS_ADAPTERS on. */
#define ADAPTERS "e_d,ef_,e_d,ef_,e_f,ed_,*"

/* The products by A and by B, which come before those that give their gradients. */
static double narrowing_share(const struct node *node)
{
    (void)node;
    return 0.5;
}

/* The first three inputs of either weight gradient, and one adapter > its dA and dB. */
#define ADAPTER_GRAD(op_name, outputs)                                                           \
    {                                                                                            \
        .name = (op_name), .signature = "*k,*d,*sf,,,,,," ADAPTERS ">" outputs, .splits = "*ef", \
        .experts_label = 'e', .flops = flops, .side = side, .repeated_share = narrowing_share,   \
        .rounds_within = true, .exact_outputs = OPERAND(EXPERTS_DA) | OPERAND(EXPERTS_DB),       \
    }

const struct op op_experts_adapter_grad = ADAPTER_GRAD("experts_adapter_grad", "e_d,ef_");
const struct op op_experts_down_adapter_grad = ADAPTER_GRAD("experts_down_adapter_grad", "e_f,ed_");

const struct op op_experts_input_grad = {
    .name = "experts_input_grad",
    .signature = "*k,*d,*k,efd,efd,edf,*sf,*sf," ADAPTERS ">*sf,*sf,*sf,*k,*d",
    .splits = "*ef",
    .experts_label = 'e',
    .returned_outputs = OPERAND(EXPERTS_DX),
    .exact_outputs = OPERAND(EXPERTS_DWEIGHTS) | OPERAND(EXPERTS_DX),
    .rounds_within = true, /* on a GPU, the hidden rows' gradient, from which dweights comes */
    .flops = flops,
    .side = side,
    .fuse = fit_slots,
};

static void stack_grads(struct backward *b, int stack, struct value *tokens, struct value *rows)
{
    struct value *const *of = b->node->in;
    struct value *in[MAX_INPUTS] = {of[EXPERTS_PICKS], tokens, rows};
    bool is_down = stack == EXPERTS_DOWN;

    backward_emit(b, stack, is_down ? &op_experts_down_grad : &op_experts_weight_grad, in);
    if (!b->wanted[experts_a(stack)] && !b->wanted[experts_b(stack)])
        return;
    in[experts_a(stack)] = of[experts_a(stack)];
    in[experts_b(stack)] = of[experts_b(stack)];
    in[EXPERTS_ORIGINS] = of[EXPERTS_ORIGINS];

    struct node *node =
        backward_node(b, is_down ? &op_experts_down_adapter_grad : &op_experts_adapter_grad, in);
    backward_yield(b, node, experts_a(stack));
    backward_yield(b, node, experts_b(stack));
}

static void grad(struct backward *b)
{
    static const char *const names[] = {"hidden", "d(gate)", "d(up)"};
    struct value *x = b->node->in[EXPERTS_TOKENS], *dy = b->dy[EXPERTS_Y], *in[MAX_INPUTS];
    struct value *const *out = b->node->out;

    memcpy(in, b->node->in, sizeof in);
    in[EXPERTS_TOKENS] = dy;
    in[EXPERTS_GATE_ROWS] = out[EXPERTS_GATED];
    in[EXPERTS_UP_ROWS] = out[EXPERTS_UPPED];

    struct node *node = backward_node(b, &op_experts_input_grad, in);
    for (int o = 0; o < COUNT(names); o++)
        node_produce(node, graph_value_like(b->graph, out[EXPERTS_GATED]))->name =
            arena_printf(b->graph->arena, "%s:%s", node->layer->path, names[o]);
    backward_yield(b, node, EXPERTS_WEIGHTS);
    if (b->wanted[EXPERTS_TOKENS])
        backward_yield(b, node, EXPERTS_TOKENS);
    stack_grads(b, EXPERTS_GATE, x, node->out[EXPERTS_DGATED]);
    stack_grads(b, EXPERTS_UP, x, node->out[EXPERTS_DUPPED]);
    stack_grads(b, EXPERTS_DOWN, dy, node->out[EXPERTS_HIDDEN]);
}

static bool drops(const struct node *node)
{
    return experts_have_adapters(node) && SETTINGS(node, experts)->dropout > 0;
}

/* An adapter's narrow rows are sums over the hidden features, and never leave the kernel. */
static char kept_whole(const struct node *node)
{
    return experts_have_adapters(node) ? 'f' : 0;
}

const struct op op_experts = {
    .name = "experts",
    .signature = "*k,*d,*k,efd,efd,edf,,," ADAPTERS ">*d,*sf,*sf",
    .splits = "*ef",
    .experts_label = 'e',
    .returned_outputs = OPERAND(EXPERTS_Y),
    .grad = grad,
    .flops = flops,
    .side = side,
    .is_random = drops,
    .origins_input = EXPERTS_ORIGINS,
    .fuse = fit_slots,
    .is_exact = true,
    .exact_outputs = OPERAND(EXPERTS_Y),
    .leaf_labels = "f",
    .multiplies_rows = true,
    .kept_whole = kept_whole,
};

void experts_adapt(struct graph *graph, struct stack_adapter adapter)
{
    struct experts_settings *s = NEW(graph->arena, struct experts_settings);
    int last = graph->nodes.count - 1, stack = EXPERTS_GATE;

    while (graph->nodes.at[last]->op != &op_experts)
        last--;

    struct node *node = graph->nodes.at[last];
    while (node->in[stack] != adapter.stack)
        stack++;
    if (experts_have_adapters(node))
        *s = *SETTINGS(node, experts);
    *(stack == EXPERTS_DOWN ? &s->down_factor : &s->factor) = adapter.factor;
    s->dropout = adapter.dropout;
    node->settings = (struct op_settings){s, sizeof *s};
    node->in[experts_a(stack)] = adapter.a;
    node->in[experts_b(stack)] = adapter.b;
    node->ninputs = MAX(node->ninputs, experts_b(stack) + 1);
}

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
