/* softmax.c: softmax and its gradient, a row at a time. */
#include "backend/cpu/isa/softmax.h"

#include "ops/general/softmax.h"

/* Two rows, for operands that are not fp32. */
static struct workspace_size workspace(const struct call *c)
{
    return floats_per_thread(2 * tensor_width(&c->in[0]));
}

static void softmax(const struct backend *backend, const struct call *c)
{
    int64_t rows = tensor_rows(&c->in[0]), width = tensor_width(&c->in[0]);

#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++) {
        const float *x = read_floats(&c->in[0], row * width, width, own_workspace(c));
        float *y = begin_write(&c->out[0], row * width, own_workspace(c) + width);
        float max = row_max(&c->in[0], row * width, width);
        double total = 0;

        for (int64_t first = 0; first < width; first += CHUNK) {
            float sums[MOST_LANES] = {0};

            IN_LANES(MIN(CHUNK, width - first),
                     sums[lane] += y[first + i] = fast_exp(x[first + i] - max));
            total += lanes_total(sums);
        }

        float share = (float)(1 / total);
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            y[i] *= share;
        end_write(&c->out[0], row * width, width, y);
    }
}

static void softmax_grad(const struct backend *backend, const struct call *c)
{
    int64_t rows = tensor_rows(&c->in[0]), width = tensor_width(&c->in[0]);

#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++) {
        const float *y = read_floats(&c->in[0], row * width, width, own_workspace(c));
        const float *dy = read_floats(&c->in[1], row * width, width, own_workspace(c) + width);
        float *dx = begin_write(&c->out[0], row * width, own_workspace(c));
        float sum = dot_floats(y, dy, width);

#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            dx[i] = y[i] * (dy[i] - sum);
        end_write(&c->out[0], row * width, width, dx);
    }
}

const struct kernel ISA(softmax)[] = {
    {.op = &op_softmax, .run = softmax, .workspace = workspace},
    {.op = &op_softmax_grad, .run = softmax_grad, .workspace = workspace},
    {0},
};
