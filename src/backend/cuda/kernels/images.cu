/* images.cu: convolutions, by unfolding a few samples at a time for cuBLASLt, and pooling.
 * Gradients gather: a thread sums what its own pixels get, so no two write one element. */
#include "backend/cuda/kernels/reductions.cuh"

extern "C" {
#include "backend/cuda/products.h"
#include "backend/images.h"
#include "ops/images/max_pool.h"
}

/* out[row, column] = element(row, column). */
template <typename Element>
static void fill(cudaStream_t stream, int64_t rows, int64_t width, matrix out, Element element)
{
    for_chunks(stream, rows, width, [=] __device__(chunk k) {
        floats x = {};

        EACH_LANE (i)
            if (i < k.count)
                x.at[i] = element(k.row, k.column + i);
        store(out, k, x);
    });
}

struct place {
    int64_t row, column;
};

DEVICE place place_in(int64_t index, int64_t width)
{
    int64_t row = quotient(index, width);

    return {row, index - row * width};
}

/* Along one side, the windows that cover a pixel. */
DEVICE range windows_over(const windows &w, int64_t pixel, int64_t count)
{
    int64_t padded = pixel + w.padding;

    return {padded < w.kernel ? 0 : quotient(padded - w.kernel, w.stride) + 1,
            MIN(quotient(padded, w.stride) + 1, count)};
}

/* The sum of term(window, tap) over the windows that cover the pixel. */
template <typename Term> DEVICE float sum_over_windows(const windows &w, int64_t pixel, Term term)
{
    place p = place_in(pixel, w.width);
    range rows = windows_over(w, p.row, w.rows), columns = windows_over(w, p.column, w.columns);
    float sum = 0;

    for (int64_t r = rows.begin; r < rows.end; r++)
        for (int64_t c = columns.begin; c < columns.end; c++)
            sum += term(r * w.columns + c, (p.row + w.padding - r * w.stride) * w.kernel +
                                               p.column + w.padding - c * w.stride);
    return sum;
}

/* Some samples of a convolution. Their unfolded matrices lie side by side in the workspace. */
struct sample_run {
    int64_t samples, windows; /* the latter of all the samples */
    matrix x, y, unfolded;
};

static sample_run run_from(const convolution &v, const call *c, int64_t first, dtype type)
{
    int64_t samples = MIN(gpu_unfolded_samples(&v), v.samples - first);

    return {samples, samples * v.y.stride, matrix_from(v.x, first * v.channels, 0),
            matrix_from(v.y, first * v.size, 0), matrix{c->workspace, type, samples * v.y.stride}};
}

static void unfold(cudaStream_t stream, convolution v, sample_run run)
{
    fill(stream, v.depth, run.windows, run.unfolded, [=] __device__(int64_t k, int64_t index) {
        const windows &w = v.windows;
        place channel = place_in(k, v.taps), tap = place_in(channel.column, w.kernel);
        place sample = place_in(index, v.y.stride), window = place_in(sample.column, w.columns);
        int64_t row = window.row * w.stride - w.padding + tap.row;
        int64_t column = window.column * w.stride - w.padding + tap.column;

        return row >= 0 && row < w.height && column >= 0 && column < w.width
                   ? get(run.x, sample.row * v.channels + channel.row, row * w.width + column)
                   : 0.0F;
    });
}

CUDA_KERNEL(conv2d)
{
    const cuda_state *state = state_of(backend);
    const convolution v = convolution_of(c);

    if (v.bias.data)
        fill(state->stream, v.samples * v.size, v.y.stride, v.y,
             [=] __device__(int64_t plane, int64_t) {
                 return get(v.bias, 0, place_in(plane, v.size).column);
             });
    for (int64_t first = 0; first < v.samples; first += gpu_unfolded_samples(&v)) {
        sample_run run = run_from(v, c, first, v.x.dtype);

        unfold(state->stream, v, run);
        cuda_multiply(state, {.first = {.m = v.size,
                                        .n = v.y.stride,
                                        .k = v.depth,
                                        .a = v.weight,
                                        .b = run.unfolded,
                                        .c = run.y,
                                        .addend = v.bias.data ? run.y : matrix{}},
                              .count = run.samples,
                              .b_step = v.y.stride,
                              .c_step = v.size * v.y.stride});
    }
}

CUDA_KERNEL(conv2d_input_grad)
{
    const cuda_state *state = state_of(backend);
    const convolution v = convolution_of(c);

    for (int64_t first = 0; first < v.samples; first += gpu_unfolded_samples(&v)) {
        sample_run run = run_from(v, c, first, DTYPE_F32);

        cuda_multiply(state, {.first = {.m = v.depth,
                                        .n = v.y.stride,
                                        .k = v.size,
                                        .a = matrix_transposed(v.weight),
                                        .b = run.y,
                                        .c = run.unfolded},
                              .count = run.samples,
                              .b_step = v.size * v.y.stride,
                              .c_step = v.y.stride});
        fill(state->stream, run.samples * v.channels, v.x.stride, run.x,
             [=] __device__(int64_t plane, int64_t pixel) {
                 place sample = place_in(plane, v.channels);

                 return sum_over_windows(v.windows, pixel, [&](int64_t window, int64_t tap) {
                     return get(run.unfolded, sample.column * v.taps + tap,
                                sample.row * v.y.stride + window);
                 });
             });
    }
}

/* With dy's samples side by side too, one product sums over them. */
CUDA_KERNEL(conv2d_weight_grad)
{
    const cuda_state *state = state_of(backend);
    const convolution v = convolution_of(c);

    for (int64_t first = 0; first < MAX(v.samples, 1); first += gpu_unfolded_samples(&v)) {
        sample_run run = run_from(v, c, first, v.x.dtype);
        matrix dy = {(float *)c->workspace + v.depth * run.windows, v.y.dtype, run.windows};

        unfold(state->stream, v, run);
        fill(state->stream, v.size, run.windows, dy, [=] __device__(int64_t n, int64_t index) {
            place sample = place_in(index, v.y.stride);

            return get(run.y, sample.row * v.size + n, sample.column);
        });
        cuda_multiply(state, {.first = {.m = v.size,
                                        .n = v.depth,
                                        .k = run.windows,
                                        .a = dy,
                                        .b = matrix_transposed(run.unfolded),
                                        .c = v.weight,
                                        .addend = c->accumulate || first ? v.weight : matrix{}},
                              .count = 1});
    }
}

CUDA_KERNEL(conv2d_bias_grad)
{
    const cuda_state *state = state_of(backend);
    matrix dy = matrix_of_planes(&c->in[0]);
    float *by_plane = (float *)c->workspace;

    for_rows(state->stream, tensor_planes(&c->in[0]), dy.stride, [=] __device__(team t) {
        float sum = 0;

        t.each([&](chunk k) { sum += sum_of(load(dy, k), k); });
        sum = t.sum(sum);
        if (t.leads)
            by_plane[t.row] = sum;
    });
    sum_columns(state, &c->out[0], c->accumulate, tensor_dim(&c->in[0], IMAGE_SAMPLES),
                {by_plane, DTYPE_F32, tensor_count(&c->out[0])});
}

struct window_maximum {
    float value;
    int64_t tap;
};

DEVICE window_maximum maximum_of(const windows &w, matrix x, int64_t plane, int64_t window)
{
    place p = place_in(window, w.columns);
    int64_t corner = (p.row * w.width + p.column) * w.stride;
    window_maximum best = {get(x, plane, corner), 0};

    for (int64_t i = 0; i < w.kernel; i++)
        for (int64_t j = 0; j < w.kernel; j++) {
            float pixel = get(x, plane, corner + i * w.width + j);

            if (takes_over_window(pixel, best.value))
                best = {pixel, i * w.kernel + j};
        }
    return best;
}

CUDA_KERNEL(max_pool)
{
    const windows w = windows_of(c, &c->in[0], &c->out[0]);
    matrix x = matrix_of_planes(&c->in[0]), y = matrix_of_planes(&c->out[0]);

    fill(state_of(backend)->stream, tensor_planes(&c->in[0]), y.stride, y,
         [=] __device__(int64_t plane, int64_t window) {
             return maximum_of(w, x, plane, window).value;
         });
}

CUDA_KERNEL(max_pool_grad)
{
    const windows w = windows_of(c, &c->in[0], &c->in[1]);
    matrix x = matrix_of_planes(&c->in[0]), dy = matrix_of_planes(&c->in[1]);

    fill(state_of(backend)->stream, tensor_planes(&c->in[0]), x.stride,
         matrix_of_planes(&c->out[0]), [=] __device__(int64_t plane, int64_t pixel) {
             return sum_over_windows(w, pixel, [&](int64_t window, int64_t tap) {
                 return maximum_of(w, x, plane, window).tap == tap ? get(dy, plane, window) : 0.0F;
             });
         });
}

const struct kernel cuda_images[] = {
    {.op = &op_conv2d, .run = conv2d},
    {.op = &op_conv2d_input_grad, .run = conv2d_input_grad},
    {.op = &op_conv2d_weight_grad, .run = conv2d_weight_grad},
    {.op = &op_conv2d_bias_grad, .run = conv2d_bias_grad},
    {.op = &op_max_pool, .run = max_pool},
    {.op = &op_max_pool_grad, .run = max_pool_grad},
    {},
};
