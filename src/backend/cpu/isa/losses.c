/* losses.c: the passes of cross_entropy over the logits. */
#include "backend/cpu/isa/softmax.h"
#include "backend/exact.h"

static void logit_max(const struct backend *backend, const struct call *c)
{
    int64_t rows = tensor_rows(&c->in[0]), width = tensor_width(&c->in[0]);

#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++)
        ((float *)c->out[0].data)[row] = row_max(&c->in[0], row * width, width);
}

/* The row's target as a column of this piece; outside it if another rank holds that logit. */
static int64_t target_column(const struct call *c, int64_t row)
{
    return ((const int32_t *)c->in[2].data)[row] - tensor_first_column(&c->in[0]);
}

static void sum_row(const struct call *c, int64_t row, float max)
{
    int64_t width = tensor_width(&c->in[0]);
    float *out = (float *)c->out[0].data + 2 * row;
    struct row_scores s =
        row_score(&c->in[0], row * width, width, max, target_column(c, row), loss_weights_of(c));

    out[0] = s.sum;
    out[1] = target_mean(loss_weights_of(c), s, max);
}

/* Each leaf is scored as a rank's piece of the vocabulary would be. */
static void sum_row_by_leaves(const struct call *c, const struct adder *adder, int64_t row,
                              float max)
{
    int64_t width = tensor_width(&c->in[0]), leaf = node_leaf(c->node, 'v');
    int64_t *out = (int64_t *)c->out[0].data + 2 * row;
    const struct loss_weights weights = loss_weights_of(c);

    out[0] = out[1] = 0;
    for (int64_t first = 0; first < width; first += leaf) {
        struct row_scores s = row_score(&c->in[0], row * width + first, MIN(leaf, width - first),
                                        max, target_column(c, row) - first, weights);
        float mean = target_mean(weights, s, max);

        out[0] += exact_leaf(adder, s.sum);
        out[1] += mean == 0 ? 0 : exact_leaf(adder, mean);
    }
}

static void softmax_sums(const struct backend *backend, const struct call *c)
{
    int64_t rows = tensor_rows(&c->in[0]);
    int64_t leaves = ceil_div(shape_width(c->in[0].shape), MAX(node_leaf(c->node, 'v'), 1));
    const struct adder adder = adder_for(c, 0, (double)leaves);
    const float *maxima = c->in[1].data;

#pragma omp parallel for num_threads(threads_for(backend, tensor_count(&c->in[0]))) schedule(static)
    for (int64_t row = 0; row < rows; row++)
        if (adder_is_exact(&adder))
            sum_row_by_leaves(c, &adder, row, maxima[row]);
        else
            sum_row(c, row, maxima[row]);
}

static void softmax_sums_grad(const struct backend *backend, const struct call *c)
{
    int64_t rows = tensor_rows(&c->in[0]), width = tensor_width(&c->in[0]);

#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++) {
        const float *dsums = (const float *)c->in[3].data + 2 * row;
        struct row_gradient gradient =
            row_gradient_from(loss_weights_of(c), ((const float *)c->in[1].data)[row], dsums[0],
                              dsums[1], target_column(c, row));

        row_differentiate(&c->in[0], row * width, width, gradient, &c->out[0]);
    }
}

static void argmax_misses(const struct backend *backend, const struct call *c)
{
    const struct tensor *logits = &c->in[0];
    int64_t rows = tensor_rows(logits), width = tensor_width(logits);

#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++) {
        float max = ((const float *)c->in[1].data)[row];
        int64_t target = target_column(c, row);
        bool is_beaten = target >= 0 && target < width &&
                         element_get(logits->data, logits->dtype, row * width + target) != max;

        ((float *)c->out[0].data)[row] =
            is_beaten || row_reaches(logits, row * width, MIN(target, width), max) ? 1.0F : 0.0F;
    }
}

const struct kernel ISA(losses)[] = {
    {.op = &op_logit_max, .run = logit_max},
    {.op = &op_softmax_sums, .run = softmax_sums},
    {.op = &op_softmax_sums_grad, .run = softmax_sums_grad},
    {.op = &op_argmax_misses, .run = argmax_misses},
    {0},
};
