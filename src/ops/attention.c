/* attention.c: for each sample and head, y = dropout(softmax(q k^T / sqrt(head_size))) v.
 * The second output is each row's logsumexp, from which the backward kernel rebuilds the scores.
 * Each group of query heads reads one key head. Each query sees one range of keys, which
 * backend/attention.h works out from the settings and from the positions, if those are given. */
#include "ops/attention.h"

#include "ops/builder.h"

/* The inputs. The gradient has the first three, in and out. */
enum { Q, K, V, POSITIONS, ORIGINS };

/* Label h counts query heads, so key ranges overlap where a group is cut between ranks. */
static struct grain head_grain(const struct node *node, int operand)
{
    const struct attention_settings *s = SETTINGS(node, attention);
    int place = operand < node->ninputs ? operand : operand - node->ninputs;

    if (node_operand(node, operand)->is_statistic)
        return (struct grain){.size = 1, .share = 1};
    return (struct grain){.size = s->head_size,
                          .share = place == K || place == V ? s->group_size : 1};
}

static bool is_causal(const struct node *node)
{
    return SETTINGS(node, attention)->causal;
}

static bool drops(const struct node *node)
{
    return SETTINGS(node, attention)->dropout > 0;
}

/* The most that one query sees. */
static double keys(const struct node *node, const struct box *operands)
{
    int64_t all = range_size(operands[K].at[1]), window = SETTINGS(node, attention)->window;

    return (double)(window ? MIN(window, all) : all);
}

/* Two products forward and five backward, over the scores that are seen: half if causal, less the
 * corner that a window hides. Documents hide more, but their lengths are not known. */
static double flops(const struct node *node, const struct box *operands)
{
    double products = node->op == &op_attention ? 2 : 5;
    double all = (double)range_size(operands[K].at[1]), most = keys(node, operands);
    double seen = is_causal(node) ? most * (1 - 0.5 * most / MAX(all, 1)) : all;

    return 2 * products * (double)box_count(&operands[Q]) * seen;
}

/* The product that rebuilds the scores. */
static double repeated_share(const struct node *node)
{
    (void)node;
    return 0.2;
}

/* q, k, v, y, logsumexp, dy, positions, origins > dq, dk, dv. */
const struct op op_attention_grad = {
    .name = "attention_grad",
    .signature = "0th,0sh,0sh,0th,0ht,0th,0t,0t>0th,0sh,0sh",
    .splits = "0h",
    .grained = 'h',
    .grain = head_grain,
    .flops = flops,
    .keys = keys,
    .repeated_share = repeated_share,
};

static void grad(struct backward *b)
{
    const struct node *forward = b->node;
    struct node *node = BACKWARD_NODE(b, &op_attention_grad, forward->in[Q], forward->in[K],
                                      forward->in[V], forward->out[0], forward->out[1], b->dy[0],
                                      forward->in[POSITIONS], forward->in[ORIGINS]);

    for (int i = Q; i <= V; i++)
        backward_yield(b, node, i);
}

const struct op op_attention = {
    .name = "attention",
    .signature = "0th,0sh,0sh,0t,0t>0th,0ht",
    .splits = "0h",
    .grained = 'h',
    .grain = head_grain,
    .grad = grad,
    .flops = flops,
    .keys = keys,
    .is_causal = is_causal,
    .positions_input = POSITIONS,
    .is_random = drops,
    .origins_input = ORIGINS,
    .cached_inputs = OPERAND(K) | OPERAND(V),
};

static int check_shapes(const struct layer_builder *b, const struct attention_settings *s)
{
    const struct shape *q = &b->in[0]->shape, *k = &b->in[1]->shape, *v = &b->in[2]->shape;

    for (int i = 0; i < 3; i++) {
        TRY(need_sequence(b, i));
        TRY(need_width_divided(b, i, "head_size", s->head_size));
    }
    if (!shape_equal(k, v))
        return REFUSE(b, "k is %s and v is %s; they must be equal", shape_format(k).text,
                      shape_format(v).text);
    if (shape_width(q) % shape_width(k) != 0)
        return REFUSE(b, "q has %" PRId64 " heads, which k's %" PRId64 " do not divide",
                      shape_width(q) / s->head_size, shape_width(k) / s->head_size);
    if (s->causal && q->dim[1] != k->dim[1])
        return REFUSE(b, "q has %" PRId64 " positions and k %" PRId64 "; set causal = false",
                      q->dim[1], k->dim[1]);
    return 0;
}

static int read_mask(const struct layer_builder *b, struct attention_settings *s)
{
    s->causal = true;
    TRY(key_bool(b, "causal", &s->causal));
    if (has_key(b, "window"))
        TRY(key_size(b, "window", &s->window));
    if (!s->causal && s->window)
        return REFUSE(b, "%s needs causal attention; remove it, or causal = false", "window");
    return 0;
}

static int build(struct layer_builder *b, struct value **result)
{
    struct attention_settings *s = NEW_SETTINGS(b, attention);
    struct shape shape = b->in[0]->shape, per_row = shape;

    TRY(key_size(b, "head_size", &s->head_size));
    TRY(read_mask(b, s));
    TRY(key_probability(b, "dropout", &s->dropout));
    TRY(check_shapes(b, s));
    s->heads = shape_width(&shape) / s->head_size;
    s->group_size = shape_width(&shape) / shape_width(&b->in[1]->shape);
    *result = APPLY(b, &op_attention, shape, b->in[Q], b->in[K], b->in[V]);

    per_row.dim[1] = s->heads; /* [samples, heads, positions] */
    per_row.kind[1] = EXTENT_FIXED;
    per_row.dim[2] = shape.dim[1];
    per_row.kind[2] = shape.kind[1];
    add_output(b, *result, "logsumexp", per_row)->is_statistic = true;
    return 0;
}

const struct layer_kind layer_attention = {
    .name = "attention",
    .keys = "head_size causal dropout window",
    .inputs = "q, k and v",
    .min_inputs = 3,
    .precision = PRECISION_WHITE,
    .build = build,
};
