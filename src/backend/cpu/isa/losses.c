/* losses.c: the passes of cross_entropy over the logits. */
#include "backend/cpu/isa/functions.h"
#include "ops/reductions/cross_entropy.h"

static void logit_max(const struct backend *backend, const struct call *c)
{
    int64_t rows = tensor_rows(&c->in[0]), width = tensor_width(&c->in[0]);

#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++) {
        float max = -INFINITY, spare[CHUNK];

        for (int64_t first = 0; first < width; first += CHUNK) {
            int64_t count = MIN(CHUNK, width - first);
            const float *x = read_floats(&c->in[0], row * width + first, count, spare);

#pragma omp simd reduction(max : max)
            for (int64_t v = 0; v < count; v++)
                max = x[v] > max ? x[v] : max;
        }
        ((float *)c->out[0].data)[row] = max;
    }
}

/* The row's target as a column of this piece; outside it if another rank holds that logit. */
static int64_t target_column(const struct call *c, int64_t row)
{
    return ((const int32_t *)c->in[2].data)[row] - tensor_first_column(&c->in[0]);
}

static void softmax_sums(const struct backend *backend, const struct call *c)
{
    const struct tensor *logits = &c->in[0];
    int64_t rows = tensor_rows(logits), width = tensor_width(logits);

#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++) {
        float max = ((const float *)c->in[1].data)[row], *out = (float *)c->out[0].data + 2 * row;
        int64_t target = target_column(c, row);
        double total = 0;

        for (int64_t first = 0; first < width; first += CHUNK) {
            float sum = 0, spare[CHUNK];
            int64_t count = MIN(CHUNK, width - first);
            const float *x = read_floats(logits, row * width + first, count, spare);

#pragma omp simd reduction(+ : sum)
            for (int64_t v = 0; v < count; v++)
                sum += fast_exp(x[v] - max);
            total += sum;
        }
        out[0] = (float)total;
        out[1] = target >= 0 && target < width
                     ? element_get(logits->data, logits->dtype, row * width + target) - max
                     : 0;
    }
}

static void softmax_sums_grad(const struct backend *backend, const struct call *c)
{
    int64_t rows = tensor_rows(&c->in[0]), width = tensor_width(&c->in[0]);

#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++) {
        const float *dsums = (const float *)c->in[3].data + 2 * row;
        float max = ((const float *)c->in[1].data)[row], dsum = dsums[0], spare[2][CHUNK];

        for (int64_t first = 0; first < width; first += CHUNK) {
            int64_t count = MIN(CHUNK, width - first), at = row * width + first;
            int64_t target = target_column(c, row) - first;
            const float *x = read_floats(&c->in[0], at, count, spare[0]);
            float *dx = begin_write(&c->out[0], at, spare[1]);

#pragma omp simd
            for (int64_t v = 0; v < count; v++)
                dx[v] = fast_exp(x[v] - max) * dsum;
            if (target >= 0 && target < count)
                dx[target] += dsums[1];
            end_write(&c->out[0], at, count, dx);
        }
    }
}

/* Whether any of a row's first `count` logits is the maximum. */
static bool reaches(const struct tensor *logits, int64_t row, int64_t count, float max)
{
    int found = 0;

    for (int64_t first = 0; first < count && !found; first += CHUNK) {
        float spare[CHUNK];
        int64_t length = MIN(CHUNK, count - first);
        const float *x = read_floats(logits, row * tensor_width(logits) + first, length, spare);

#pragma omp simd reduction(| : found)
        for (int64_t v = 0; v < length; v++)
            found |= x[v] == max;
    }
    return found;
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

        ((float *)c->out[0].data)[row] = is_beaten || reaches(logits, row, MIN(target, width), max);
    }
}

const struct kernel ISA(losses)[] = {
    {.op = &op_logit_max, .run = logit_max},
    {.op = &op_softmax_sums, .run = softmax_sums},
    {.op = &op_softmax_sums_grad, .run = softmax_sums_grad},
    {.op = &op_argmax_misses, .run = argmax_misses},
    {0},
};
