/* layers.c: reference kernels with weights: products, biases, tables and norms. */
#include <math.h>

#include "backend/epilogue.h"
#include "backend/ref/element.h"
#include "backend/siblings.h"
#include "ops/dequantize.h"
#include "ops/embedding.h"
#include "ops/linear.h"
#include "ops/norm.h"
#include "ops/positions/position.h"

/* Element (i, j) is at i * row + j * column. */
struct strides {
    int64_t row, column;
};

/* out[m, n] = a[m, k] b[k, n], plus the fused bias and addend. */
static void product(const struct call *c, struct strides a, struct strides b, int64_t depth)
{
    int64_t width = tensor_width(&c->out[0]);

    EACH_ELEMENT (i) {
        double sum = 0;

        for (int64_t k = 0; k < depth; k++)
            sum += get(&c->in[0], i / width * a.row + k * a.column) *
                   get(&c->in[1], k * b.row + i % width * b.column);
        if (c->in[PRODUCT_BIAS].shape)
            sum += get(&c->in[PRODUCT_BIAS], i % width);
        if (c->in[PRODUCT_ADDEND].shape)
            sum += get(&c->in[PRODUCT_ADDEND], i);
        put(c, i, sum);
    }
}

REF_KERNEL(linear)
{
    int64_t k = tensor_width(&c->in[0]);

    product(c, (struct strides){k, 1}, (struct strides){1, k}, k);
}

REF_KERNEL(linear_input_grad)
{
    int64_t n = tensor_width(&c->in[0]), k = tensor_width(&c->in[1]);

    product(c, (struct strides){n, 1}, (struct strides){k, 1}, n);
}

REF_KERNEL(linear_weight_grad)
{
    int64_t n = tensor_width(&c->in[0]), k = tensor_width(&c->in[1]);

    product(c, (struct strides){1, n}, (struct strides){k, 1}, tensor_rows(&c->in[0]));
}

REF_KERNEL(bias)
{
    EACH_ELEMENT (i)
        put(c, i, get(&c->in[0], i) + get(&c->in[1], i % tensor_count(&c->in[1])));
}

REF_KERNEL(bias_grad)
{
    EACH_ELEMENT (n) {
        double sum = 0;

        for (int64_t i = n; i < tensor_count(&c->in[0]); i += tensor_count(&c->out[0]))
            sum += get(&c->in[0], i);
        put(c, n, sum);
    }
}

REF_KERNEL(embedding)
{
    const struct tensor *table = &c->in[1];
    int64_t width = tensor_width(table);

    EACH_ELEMENT (i) {
        int64_t row = get_id(&c->in[0], i / width) - table->box.at[0].begin;

        put(c, i, row >= 0 && row < tensor_dim(table, 0) ? get(table, row * width + i % width) : 0);
    }
}

REF_KERNEL(embedding_grad)
{
    int64_t width = tensor_width(&c->out[0]);

    EACH_ELEMENT (i) {
        double sum = 0;

        for (int64_t row = 0; row < tensor_count(&c->in[0]); row++)
            if (get_id(&c->in[0], row) == c->out[0].box.at[0].begin + i / width)
                sum += get(&c->in[1], row * width + i % width);
        put(c, i, sum);
    }
}

REF_KERNEL(position)
{
    const struct tensor *x = &c->in[0];
    int64_t width = tensor_width(x);

    EACH_ELEMENT (i) {
        int64_t entry = position_of_row(x, &c->in[2], i / width);

        put(c, i, get(x, i) + get(&c->in[1], entry * width + i % width));
    }
}

REF_KERNEL(position_grad)
{
    const struct tensor *dy = &c->in[0];
    int64_t width = tensor_width(dy), rows = tensor_rows(dy);

    EACH_ELEMENT (i) {
        double sum = 0;

        for (int64_t row = 0; row < rows; row++)
            if (position_of_row(dy, &c->in[1], row) == i / width)
                sum += get(dy, row * width + i % width);
        put(c, i, sum);
    }
}

struct moments {
    double mean, scale; /* normalised = (x - mean) * scale */
};

/* Of the group that starts at `first`. */
static struct moments moments_of(const struct call *c, int64_t first)
{
    const struct norm_settings *s = SETTINGS(c->node, norm);
    double mean = 0, square = 0, size = (double)s->size;

    for (int64_t n = 0; s->centered && n < s->size; n++)
        mean += get(&c->in[0], first + n) / size;
    for (int64_t n = 0; n < s->size; n++)
        square += pow(get(&c->in[0], first + n) - mean, 2) / size;
    return (struct moments){mean, 1 / sqrt(square + s->eps)};
}

static double normalised(const struct call *c, struct moments moments, int64_t index)
{
    return (get(&c->in[0], index) - moments.mean) * moments.scale;
}

REF_KERNEL(norm)
{
    int64_t size = SETTINGS(c->node, norm)->size;

    for (int64_t first = 0; first < tensor_count(&c->in[0]); first += size) {
        struct moments moments = moments_of(c, first);

        for (int64_t n = 0; n < size; n++)
            put(c, first + n,
                normalised(c, moments, first + n) * get(&c->in[1], n) +
                    (c->node->in[NORM_BIAS] ? get(&c->in[NORM_BIAS], n) : 0));
    }
}

/* With g = dy * weight and u normalised: dx = scale * (g - mean(g) - u * mean(g u)). */
REF_KERNEL(norm_input_grad)
{
    int64_t size = SETTINGS(c->node, norm)->size;

    for (int64_t first = 0; first < tensor_count(&c->in[0]); first += size) {
        struct moments moments = moments_of(c, first);
        double mean_g = 0, mean_gu = 0;

        for (int64_t n = 0; n < size; n++) {
            double g = get(&c->in[2], first + n) * get(&c->in[1], n);

            mean_g += SETTINGS(c->node, norm)->centered ? g / (double)size : 0;
            mean_gu += g * normalised(c, moments, first + n) / (double)size;
        }
        for (int64_t n = 0; n < size; n++) {
            double g = get(&c->in[2], first + n) * get(&c->in[1], n);

            put(c, first + n,
                moments.scale * (g - mean_g - normalised(c, moments, first + n) * mean_gu) +
                    (c->node->in[NORM_ADDEND] ? get(&c->in[NORM_ADDEND], first + n) : 0));
        }
    }
}

/* A block of features at a time, since the moments take a pass over all of them. */
REF_KERNEL(norm_weight_grad)
{
    enum { BLOCK = 512 };
    int64_t size = SETTINGS(c->node, norm)->size, features = tensor_count(&c->out[0]);

    for (int64_t begin = 0; begin < features; begin += BLOCK) {
        int64_t end = MIN(begin + BLOCK, features);
        double sums[BLOCK] = {0};

        for (int64_t first = 0; first < tensor_count(&c->in[0]); first += size) {
            struct moments moments = moments_of(c, first);

            for (int64_t n = begin; n < end; n++)
                sums[n - begin] += normalised(c, moments, first + n) * get(&c->in[1], first + n);
        }
        for (int64_t n = begin; n < end; n++)
            put(c, n, sums[n - begin]);
    }
}

static void norm_grad(const struct backend *backend, const struct call *c)
{
    struct call input = *c, weight = *c, bias = *c;

    input.out[0] = c->out[norm_dx_output(c->node)];
    input.accumulate = false;
    norm_input_grad(backend, &input);
    weight.in[1] = bias.in[0] = c->in[2];
    weight.out[0] = c->out[norm_dweight_output(c->node)];
    bias.out[0] = c->out[norm_dweight_output(c->node) + 1];
    norm_weight_grad(backend, &weight);
    if (c->node->noutputs > 2)
        bias_grad(backend, &bias);
}

REF_KERNEL(dequantize)
{
    int64_t width = tensor_width(&c->out[0]);

    EACH_ELEMENT (i)
        put(c, i,
            quantized_at(SETTINGS(c->node, dequantize)->storage,
                         (const uint32_t *)c->in[0].data + i / width * c->in[0].pitch,
                         column_after_word(c->node, tensor_first_column(&c->out[0]),
                                           tensor_first_column(&c->in[0])) +
                             i % width));
}

const struct kernel ref_layers[] = {
    {.op = &op_dequantize, .run = dequantize},
    {.op = &op_linear, .run = linear},
    {.op = &op_linear_input_grad, .run = linear_input_grad},
    {.op = &op_linear_weight_grad, .run = linear_weight_grad},
    {.op = &op_linear_activation, .run = run_unfused},
    {.op = &op_linear_activation_grad, .run = run_unfused},
    {.op = &op_linear_parameter_grads, .run = run_unfused},
    {.op = &op_linears, .run = siblings_run},
    {.op = &op_linears_input_grad, .run = siblings_run, .workspace = siblings_weights_workspace},
    {.op = &op_linears_weight_grad, .run = siblings_run},
    {.op = &op_bias, .run = bias},
    {.op = &op_bias_grad, .run = bias_grad},
    {.op = &op_norm_bias_grad, .run = bias_grad},
    {.op = &op_embedding, .run = embedding},
    {.op = &op_embedding_grad, .run = embedding_grad},
    {.op = &op_position, .run = position},
    {.op = &op_position_grad, .run = position_grad},
    {.op = &op_norm, .run = norm},
    {.op = &op_norm_input_grad, .run = norm_input_grad},
    {.op = &op_norm_weight_grad, .run = norm_weight_grad},
    {.op = &op_norm_grad, .run = norm_grad},
    {0},
};
