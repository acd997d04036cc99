/* linear.c: y[*, n] = x[*, k] weight[n, k]^T + bias[n].
 * The bias is a node of its own, because a row-parallel product must be reduced before it. */
#include "ops/linear.h"

#include "ops/builder.h"
#include "ops/pointwise/epilogue.h"
#include "ops/siblings.h"

double linear_flops(const struct node *node, const struct box *operands)
{
    const struct box *a = &operands[0], *c = &operands[node->ninputs];

    return 2.0 * (double)box_count(a) * (double)range_size(c->at[c->ndims - 1]);
}

/* dy, weight > dx. */
const struct op op_linear_input_grad = {
    .name = "linear_input_grad",
    .signature = "*n,nk,k,*k>*k",
    .splits = "*nk",
    .flops = linear_flops,
    .addend_input = PRODUCT_ADDEND,
    .fuse_late = siblings_fuse_input_grads,
    .pitched_inputs = OPERAND(0),
    .pitched_outputs = OPERAND(0),
    .is_pitched_on_cpu = true,
    .exact_outputs = OPERAND(0),
    .rounds_sums = true,
};

/* dy, x > dweight. */
const struct op op_linear_weight_grad = {
    .name = "linear_weight_grad",
    .signature = "*n,*k>nk",
    .splits = "*nk",
    .flops = linear_flops,
    .accumulates = 1,
    .fuse_late = siblings_fuse_weight_grads,
    .pitched_inputs = OPERAND(0) | OPERAND(1),
    .is_pitched_on_cpu = true,
    .exact_outputs = OPERAND(0),
    .rounds_sums = true,
};

static void linear_grad(struct backward *b)
{
    GRADIENT(b, 0, &op_linear_input_grad, b->dy[0], b->node->in[1]);
    GRADIENT(b, 1, &op_linear_weight_grad, b->dy[0], b->node->in[0]);
}

const struct op op_linear = {
    .name = "linear",
    .signature = "*k,nk,n,*n>*n",
    .splits = "*nk",
    .grad = linear_grad,
    .flops = linear_flops,
    .bias_input = PRODUCT_BIAS,
    .addend_input = PRODUCT_ADDEND,
    .fuse_late = siblings_fuse,
    .pitched_inputs = OPERAND(0),
    .pitched_outputs = OPERAND(0),
    .is_pitched_on_cpu = true,
    .is_exact = true,
    .exact_outputs = OPERAND(0),
    .leaf_labels = "nk",
    .multiplies_rows = true,
    .rounds_sums = true,
};

const struct op op_bias_grad = {
    .name = "bias_grad",
    .signature = "*n>n",
    .splits = "*n",
    .accumulates = 1,
    .fuse_late = epilogue_fuse_bias_grad,
    .pitched_inputs = OPERAND(0),
    .is_pitched_on_cpu = true,
    .exact_outputs = OPERAND(0),
};

static void bias_grad(struct backward *b)
{
    b->gradients[0] = b->dy[0];
    GRADIENT(b, 1, &op_bias_grad, b->dy[0]);
}

const struct op op_bias = {
    .name = "bias",
    .signature = "*n,n>*n",
    .splits = "*n",
    .grad = bias_grad,
    .adds = ADDS_BIAS,
    .is_exact = true,
};

static int build(struct layer_builder *b, struct value **result)
{
    struct value *x = b->in[0], *weight;
    int64_t size = 0;
    bool has_bias = true;

    TRY(need_features(b, 0));
    TRY(key_size(b, "size", &size));
    TRY(key_bool(b, "bias", &has_bias));
    TRY(add_weight(b, MATRIX(size, shape_width(&x->shape)), 0, 0.02, &weight));

    struct shape shape = shape_append(shape_drop_last(x->shape), size);
    *result = APPLY(b, &op_linear, shape, x, weight);
    if (has_bias)
        *result = APPLY(b, &op_bias, shape, intermediate(b, *result, "product"), add_bias(b, size));
    return 0;
}

const struct layer_kind layer_linear = {
    .name = "linear",
    .keys = "size bias tie init",
    .parameters = "weight bias",
    .precision = PRECISION_WHITE,
    .impls = "column row",
    .impl_labels = "nk",
    .build = build,
};
