/* norm.c: layer_norm and rms_norm. For each group of `size` features, with u = x, less its mean if
 * centered: y = u / sqrt(mean(u^2) + eps) * weight + bias.
 * The backward kernels work the statistics out again, so only x is kept. */
#include "ops/norm.h"

#include "ops/builder.h"

static struct grain whole_groups(const struct node *node, int operand)
{
    (void)operand;
    return (struct grain){.size = SETTINGS(node, norm)->size, .share = 1};
}

#define SPLITS_BY_GROUP .splits = "*n", .grained = 'n', .grain = whole_groups

/* A GPU would take a launch to add each parameter's gradient to its accumulator. */
static void fuse_accumulators(const struct fusion *fusion, struct node *node)
{
    struct node *adding[MAX_OUTPUTS];
    struct value *dx = node->out[0];
    int count = node->noutputs - 1;

    assert(count > 0);
    for (int i = 0; i < count; i++) {
        node_list readers = readers_of(fusion, node->out[1 + i]);

        if (!fusion->on_gpu[node->stage] || readers.count != 1 || !accumulates_alone(readers.at[0]))
            return;
        adding[i] = readers.at[0];
    }
    node->gradient_of = readers_of(fusion, node->out[1]).at[0]->gradient_of;
    node->opens_accumulator = true;
    node->noutputs = 0;
    for (int i = 0; i < count; i++) {
        node_produce(node, adding[i]->out[0]);
        adding[i]->op = NULL;
    }
    node_produce(node, dx);
    node->signature = count > 1 ? "*n,r,*n,*n>r,r,*n" : "*n,r,*n,*n>r,*n";
}

/* x, weight, dy, an addend for dx > dx, dweight, and dbias if it is wanted: all in one pass. */
const struct op op_norm_grad = {
    .name = "norm_grad",
    .signature = "*n,r,*n,*n>*n,r,r",
    SPLITS_BY_GROUP,
    .addend_input = NORM_ADDEND,
    .accumulates = 2,
    .fuse_late = fuse_accumulators,
};

static void fuse_gradients(const struct fusion *fusion, struct node *node);

/* x, weight, dy, an addend > dx. */
const struct op op_norm_input_grad = {
    .name = "norm_input_grad",
    .signature = "*n,r,*n,*n>*n",
    SPLITS_BY_GROUP,
    .addend_input = NORM_ADDEND,
    .fuse = fuse_gradients,
};

/* x, dy > dweight. */
const struct op op_norm_weight_grad = {
    .name = "norm_weight_grad",
    .signature = "*n,*n>r",
    SPLITS_BY_GROUP,
    .exact_outputs = OPERAND(0),
    .accumulates = 1,
};

const struct op op_norm_bias_grad = {
    .name = "norm_bias_grad",
    .signature = "*n>r",
    SPLITS_BY_GROUP,
    .exact_outputs = OPERAND(0),
    .accumulates = 1,
};

/* Other layers may read the same dy. */
static struct node *sibling(const struct fusion *f, const struct node *node, const struct op *op)
{
    node_list readers = readers_of(f, node->in[2]);

    EACH (reader, readers)
        if (reader->op == op && reader->layer == node->layer)
            return reader;
    return NULL;
}

/* The residual's gradient is added as dx is written. The pass does that for one output only. */
static void fuse_addition(const struct fusion *fusion, struct node *node)
{
    node_list readers = readers_of(fusion, node->out[0]);
    struct node *sum = readers.count == 1 ? readers.at[0] : NULL;

    if (!sum || !sum->op || sum->op->adds != ADDS_TENSOR || sum->phase != node->phase ||
        !may_fuse(fusion->graph, sum))
        return;
    node->in[NORM_ADDEND] = sum->in[sum->in[0] == node->out[0]];
    node->ninputs = NORM_ADDEND + 1;
    node->out[0] = sum->out[0];
    node->out[0]->producer = node;
    sum->op = NULL;
}

static void fuse_gradients(const struct fusion *fusion, struct node *node)
{
    struct node *dweight = sibling(fusion, node, &op_norm_weight_grad);
    struct node *dbias = sibling(fusion, node, &op_norm_bias_grad);

    if (!dweight)
        return;
    node->op = &op_norm_grad;
    node_produce(node, dweight->out[0]);
    dweight->op = NULL;
    if (dbias) {
        node_produce(node, dbias->out[0]);
        dbias->op = NULL;
    }
    fuse_addition(fusion, node);
}

static void grad(struct backward *b)
{
    struct value *x = b->node->in[0], *weight = b->node->in[1];

    GRADIENT(b, 0, &op_norm_input_grad, x, weight, b->dy[0]);
    GRADIENT(b, 1, &op_norm_weight_grad, x, b->dy[0]);
    GRADIENT(b, NORM_BIAS, &op_norm_bias_grad, b->dy[0]);
}

/* x is kept for the norm's own gradient, so y is made again for the weight gradients that read it.
 * On a CPU that takes no longer than to write y to memory and read it back. */
static void make_again(const struct fusion *fusion, struct node *node)
{
    node_list readers = readers_of(fusion, node->out[0]);
    struct node again = *node;
    struct value *y = NULL;

    if (fusion->on_gpu[node->stage] || !reader_with_op(fusion, node->in[0], &op_norm_input_grad))
        return;
    again.phase = PHASE_WEIGHT_GRAD;
    again.recomputes = true;
    EACH (reader, readers)
        EACH_INPUT (i, reader) {
            if (reader->phase != PHASE_WEIGHT_GRAD || reader->in[i] != node->out[0])
                continue;
            if (!y)
                y = node_produce(graph_append(fusion->graph, again),
                                 graph_value_like(fusion->graph, node->out[0]));
            reader->in[i] = y;
        }
}

/* x, weight, bias if any > y. */
const struct op op_norm = {
    .name = "norm",
    .signature = "*n,r,r>*n",
    SPLITS_BY_GROUP,
    .grad = grad,
    .fuse = make_again,
    .is_exact = true,
};

static int build(struct layer_builder *b, bool centered, struct value **result)
{
    struct norm_settings *s = NEW_SETTINGS(b, norm);
    struct value *x = b->in[0], *weight;
    bool has_bias = centered;

    TRY(need_features(b, 0));
    s->centered = centered;
    s->eps = 1e-5;
    s->size = shape_width(&x->shape);
    TRY(key_size(b, "size", &s->size));
    TRY(need_width_divided(b, 0, "size", s->size));
    TRY(key_positive(b, "eps", &s->eps));
    TRY(key_bool(b, "bias", &has_bias));
    TRY(add_weight(b, VECTOR(s->size), 1, 0, &weight));
    *result = APPLY(b, &op_norm, x->shape, x, weight, has_bias ? add_bias(b, s->size) : NULL);
    return 0;
}

static int build_layer_norm(struct layer_builder *b, struct value **result)
{
    return build(b, true, result);
}

static int build_rms_norm(struct layer_builder *b, struct value **result)
{
    return build(b, false, result);
}

const struct layer_kind layer_layer_norm = {
    .name = "layer_norm",
    .keys = "eps bias tie",
    .parameters = "weight bias",
    .precision = PRECISION_BLACK,
    .build = build_layer_norm,
};

const struct layer_kind layer_rms_norm = {
    .name = "rms_norm",
    .keys = "eps size tie",
    .parameters = "weight",
    .precision = PRECISION_BLACK,
    .build = build_rms_norm,
};
