/* attention.c: for each sample and head, y = dropout(softmax(q k^T / sqrt(run))) v.
 * The second output is each row's log of the sum of exponentials, from which the backward kernel
 * rebuilds the scores. A run of `share` query heads reads one key head. */
#include "ops/builder.h"

/* Label h counts query heads, so key ranges overlap where a run is cut between ranks. */
static struct grain head_grain(const struct node *node, int operand)
{
    int place = operand < node->ninputs ? operand : operand - node->ninputs;

    if (node_operand(node, operand)->is_statistic)
        return (struct grain){1, 1};
    return (struct grain){node->attrs.run, place == 1 || place == 2 ? node->attrs.share : 1};
}

/* Two products forward and five backward, over half the scores if causal. */
static double flops(const struct node *node, const struct box *operands)
{
    double products = node->op->kernel == KERNEL_ATTENTION ? 2 : 5;
    double keys = (double)range_size(operands[1].at[1]) * (node->attrs.causal ? 0.5 : 1);

    return 2 * products * (double)box_count(&operands[0]) * keys;
}

/* q, k, v, y, log sums, dy > dq, dk, dv. */
static const struct op op_attention_grad = {
    .name = "attention_grad",
    .kernel = KERNEL_ATTENTION_GRAD,
    .signature = "0th,0sh,0sh,0th,0ht,0th>0th,0sh,0sh",
    .splits = "0h",
    .grained = 'h',
    .grain = head_grain,
    .flops = flops,
};

static void grad(struct backward *b)
{
    const struct node *forward = b->node;
    struct value *in[] = {forward->in[0],  forward->in[1],  forward->in[2],
                          forward->out[0], forward->out[1], b->dy};
    struct node *node = backward_node(b, &op_attention_grad, in);

    for (int i = 0; i < 3; i++)
        backward_yield(b, node, i);
}

static const struct op op_attention = {
    .name = "attention",
    .kernel = KERNEL_ATTENTION,
    .signature = "0th,0sh,0sh>0th,0ht",
    .splits = "0h",
    .grained = 'h',
    .grain = head_grain,
    .grad = grad,
    .flops = flops,
};

static int check_shapes(const struct layer_builder *b, const struct attrs *attrs)
{
    const struct shape *q = &b->in[0]->shape, *k = &b->in[1]->shape, *v = &b->in[2]->shape;

    for (int i = 0; i < 3; i++) {
        TRY(need_sequence(b, i));
        TRY(need_whole_runs(b, i, "head_size", attrs->run));
    }
    if (!shape_equal(k, v))
        return REFUSE(b, "k is %s and v is %s; they must be equal", shape_format(k).text,
                      shape_format(v).text);
    if (shape_width(q) % shape_width(k) != 0)
        return REFUSE(b, "q has %" PRId64 " heads, which k's %" PRId64 " do not divide",
                      shape_width(q) / attrs->run, shape_width(k) / attrs->run);
    if (attrs->causal && q->dim[1] != k->dim[1])
        return REFUSE(b, "q has %" PRId64 " positions and k %" PRId64 "; set causal = false",
                      q->dim[1], k->dim[1]);
    return 0;
}

static int build(struct layer_builder *b, struct value **result)
{
    struct attrs attrs = {.causal = true};
    struct shape shape = b->in[0]->shape, per_row = shape;

    TRY(key_size(b, "head_size", &attrs.run));
    TRY(key_bool(b, "causal", &attrs.causal));
    TRY(key_probability(b, "dropout", &attrs.p));
    TRY(check_shapes(b, &attrs));
    attrs.heads = shape_width(&shape) / attrs.run;
    attrs.share = shape_width(&shape) / shape_width(&b->in[1]->shape);
    *result = APPLY(b, &op_attention, attrs, shape, b->in[0], b->in[1], b->in[2]);

    per_row.dim[1] = attrs.heads; /* [samples, heads, positions] */
    per_row.kind[1] = EXTENT_FIXED;
    per_row.dim[2] = shape.dim[1];
    per_row.kind[2] = shape.kind[1];
    node_produce((*result)->producer,
                 statistic(b, graph_value(b->graph, "", per_row, DTYPE_F32), "log_sums"));
    return 0;
}

const struct layer_kind layer_attention = {
    .name = "attention",
    .keys = "head_size causal dropout",
    .inputs = "q, k and v",
    .min_inputs = 3,
    .precision = PRECISION_WHITE,
    .build = build,
};
