/*
 * delta_rule.c: the gated delta rule. Each value head has a state S, [key_size, value_size], which
 * is 0 at a document's start. With q and k scaled to length 1, each position does this:
 *
 *     rate = exp(A_log) softplus(a + dt_bias)
 *     S    = exp(-rate) S
 *     S    = S + k (sigmoid(b) (v - S^T k))^T
 *     y    = S^T q / sqrt(key_size)
 *
 * Each group of value heads reads one head of q and k. The backward kernel works the states out
 * again, so only the inputs are kept. backend/recurrent.h has the form in chunks.
 */
#include "ops/recurrent/delta_rule.h"

#include "ops/builder.h"
#include "ops/linear.h"

static const char INPUTS[] = "q, k, v, a and b";

enum {
    SEQUENCES = OPERAND(DELTA_B + 1) - 1, /* the layer's own inputs */
    USUAL_CHUNK = 64,                     /* positions; the back ends' chunks are about this long */
};

/* Label n counts value heads, so key ranges overlap where a group is cut between ranks. */
static struct grain head_grain(const struct node *node, int operand)
{
    const struct delta_rule_settings *s = SETTINGS(node, delta_rule);
    int place = operand;

    if (operand >= node->ninputs)
        place = node->op == &op_delta_rule ? DELTA_V : operand - node->ninputs;
    if (place == DELTA_Q || place == DELTA_K)
        return (struct grain){.size = s->key_size, .share = s->group_size};
    return (struct grain){.size = place == DELTA_V || place == DELTA_DY ? s->value_size : 1,
                          .share = 1};
}

static bool is_causal(const struct node *node)
{
    (void)node;
    return true;
}

/* [heads, key_size, value_size] */
static int64_t state_floats(const struct node *node)
{
    return SETTINGS(node, delta_rule)->key_size * shape_width(&node->in[DELTA_V]->shape);
}

/* Its products are as small as those of attention over one chunk, so they go at that rate. */
static double keys(const struct node *node, const struct box *operands)
{
    (void)node;
    return (double)MIN(range_size(operands[DELTA_K].at[1]), USUAL_CHUNK);
}

/* Forward, three products with the state, and four with triangles of a chunk's side. Backward,
 * twice that, after two thirds of the forward work again. */
static double flops(const struct node *node, const struct box *operands)
{
    const struct delta_rule_settings *s = SETTINGS(node, delta_rule);
    double with_state = 3 * (double)(s->key_size * s->value_size);
    double within_chunk = keys(node, operands) * (double)(s->key_size + s->value_size);

    return 2 * (double)box_count(&operands[DELTA_A]) * (with_state + within_chunk) *
           (node->op == &op_delta_rule ? 1 : 8.0 / 3);
}

static double repeated_share(const struct node *node)
{
    (void)node;
    return 0.25;
}

#define SPLITS_BY_HEAD .splits = "0n", .grained = 'n', .grain = head_grain

/* The forward inputs, dy > dq, dk, dv, da, db, and each position's addend of dA_log. */
const struct op op_delta_rule_grad = {
    .name = "delta_rule_grad",
    .signature = "0tn,0tn,0tn,0tn,0tn,n,n,0t,0tn>0tn,0tn,0tn,0tn,0tn,0tn",
    SPLITS_BY_HEAD,
    .flops = flops,
    .keys = keys,
    .repeated_share = repeated_share,
    .pitched_inputs = SEQUENCES,
    .pitched_outputs = SEQUENCES,
    .is_pitched_on_cpu = true,
};

/* Both parameters' gradients are sums over the rows, as a bias's is. */
static void grad(struct backward *b)
{
    struct value *in[MAX_INPUTS];

    memcpy(in, b->node->in, sizeof in);
    in[DELTA_DY] = b->dy[0];

    struct node *node = backward_node(b, &op_delta_rule_grad, in);
    for (int i = DELTA_Q; i <= DELTA_B; i++)
        backward_yield(b, node, i);

    struct value *addends = node_produce(node, graph_value_like(b->graph, node->out[DELTA_A]));
    addends->name = arena_printf(b->graph->arena, "d(%s:log_rate)", node->layer->path);
    GRADIENT(b, DELTA_A_LOG, &op_bias_grad, addends);
    GRADIENT(b, DELTA_DT_BIAS, &op_bias_grad, node->out[DELTA_A]);
}

/* q, k, v, a, b, A_log, dt_bias, positions > y. */
const struct op op_delta_rule = {
    .name = "delta_rule",
    .signature = "0tn,0tn,0tn,0tn,0tn,n,n,0t>0tn",
    SPLITS_BY_HEAD,
    .grad = grad,
    .flops = flops,
    .keys = keys,
    .is_causal = is_causal,
    .positions_input = DELTA_POSITIONS,
    .state_floats = state_floats,
    .pitched_inputs = SEQUENCES,
    .is_pitched_on_cpu = true,
    .is_exact = true,
};

static int need_equal(const struct layer_builder *b, int first, int second, bool in_width)
{
    struct shape x = b->in[first]->shape, y = b->in[second]->shape;

    if (!in_width)
        x = shape_drop_last(x), y = shape_drop_last(y);
    if (shape_equal(&x, &y))
        return 0;
    return REFUSE(b, "%s is %s and %s is %s; they must %s", b->in[first]->name,
                  shape_format(&b->in[first]->shape).text, b->in[second]->name,
                  shape_format(&b->in[second]->shape).text,
                  in_width ? "be equal" : "have the same positions");
}

static int check_shapes(const struct layer_builder *b, int64_t key_size)
{
    for (int i = DELTA_Q; i <= DELTA_B; i++) {
        TRY(need_sequence(b, i));
        TRY(need_equal(b, DELTA_Q, i, i == DELTA_K));
    }
    TRY(need_equal(b, DELTA_A, DELTA_B, true));
    TRY(need_width_divided(b, DELTA_Q, "head_size", key_size));

    int64_t heads = shape_width(&b->in[DELTA_A]->shape),
            width = shape_width(&b->in[DELTA_V]->shape);
    int64_t key_heads = shape_width(&b->in[DELTA_K]->shape) / key_size;
    if (width % heads != 0)
        return REFUSE(b, "v is %" PRId64 " wide, which the %" PRId64 " heads of a do not divide",
                      width, heads);
    if (heads % key_heads != 0)
        return REFUSE(b, "a has %" PRId64 " heads, which k's %" PRId64 " do not divide", heads,
                      key_heads);
    return 0;
}

static int build(struct layer_builder *b, struct value **result)
{
    struct delta_rule_settings *s = NEW_SETTINGS(b, delta_rule);
    struct value *const *in = b->in, *a_log, *dt_bias;

    TRY(key_size(b, "head_size", &s->key_size));
    if (s->key_size > MOST_KEY_SIZE)
        return REFUSE(b, "head_size is %" PRId64 "; it must be at most %d", s->key_size,
                      MOST_KEY_SIZE);
    TRY(check_shapes(b, s->key_size));

    int64_t heads = shape_width(&in[DELTA_A]->shape);
    s->value_size = shape_width(&in[DELTA_V]->shape) / heads;
    s->group_size = heads * s->key_size / shape_width(&in[DELTA_K]->shape);

    /* Heads start with memories of a few positions to a few hundred. */
    struct parameter_spec spec = {
        .role = "A_log", .shape = VECTOR(heads), .mean = 2, .deviation = 0.5};
    TRY(add_parameter(b, spec, &a_log));
    spec = (struct parameter_spec){
        .role = "dt_bias", .shape = VECTOR(heads), .mean = -4.5, .deviation = 1};
    TRY(add_parameter(b, spec, &dt_bias));
    *result = APPLY(b, &op_delta_rule, in[DELTA_V]->shape, in[DELTA_Q], in[DELTA_K], in[DELTA_V],
                    in[DELTA_A], in[DELTA_B], a_log, dt_bias);
    return 0;
}

const struct layer_kind layer_delta_rule = {
    .name = "delta_rule",
    .keys = "head_size",
    .parameters = "A_log dt_bias",
    .inputs = INPUTS,
    .min_inputs = DELTA_B + 1,
    .build = build,
};
