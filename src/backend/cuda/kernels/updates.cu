/* updates.cu: the optimizers, and the gradient's norm. */
#include "backend/cuda/kernels/reductions.cuh"
#include "backend/update.h"

extern "C" {
#include "backend/cuda/products.h"
}

static matrix flat(const void *data)
{
    return {(void *)data, DTYPE_F32, 0, false};
}

static void adamw(const backend *backend, const call *c)
{
    matrix weights = flat(c->in[ADAMW_WEIGHT].data), new_weights = flat(c->out[ADAMW_WEIGHT].data);
    matrix means = flat(c->in[ADAMW_MEAN].data), new_means = flat(c->out[ADAMW_MEAN].data);
    matrix squares = flat(c->in[ADAMW_SQUARE].data), new_squares = flat(c->out[ADAMW_SQUARE].data);
    matrix gradient = flat(c->in[ADAMW_GRADIENT].data);
    adamw_step s = adamw_step_of(c);

    for_chunks(state_of(backend)->stream, 1, tensor_count(&c->out[0]), [=] __device__(chunk k) {
        floats g = load(gradient, k) * s.scale, w = load(weights, k);
        floats m = load(means, k), v = load(squares, k);

        EACH_LANE (i) {
            m.at[i] += s.mean_rate * (g.at[i] - m.at[i]);
            v.at[i] += s.square_rate * (g.at[i] * g.at[i] - v.at[i]);
            w.at[i] -= s.shrink * w.at[i] + s.rate * m.at[i] / (sqrtf(v.at[i]) * s.unbias + s.eps);
        }
        store(new_means, k, m);
        store(new_squares, k, v);
        store(new_weights, k, w);
    });
}

static void sgd(const backend *backend, const call *c)
{
    matrix weights = flat(c->in[SGD_WEIGHT].data), new_weights = flat(c->out[SGD_WEIGHT].data);
    matrix velocity = flat(c->in[SGD_VELOCITY].data), gradient = flat(c->in[SGD_GRADIENT].data);
    matrix new_velocity = flat(c->out[SGD_VELOCITY].data);
    sgd_step s = sgd_step_of(c);

    for_chunks(state_of(backend)->stream, 1, tensor_count(&c->out[0]), [=] __device__(chunk k) {
        floats w = load(weights, k);
        floats step = load(gradient, k) * s.scale + w * s.decay + load(velocity, k) * s.momentum;

        if (velocity.data)
            store(new_velocity, k, step);
        store(new_weights, k, w + step * -s.lr);
    });
}

CUDA_KERNEL(muon_momentum)
{
    matrix buffer = matrix_of(&c->in[MUON_BUFFER]), new_buffer = matrix_of(&c->out[MUON_BUFFER]);
    matrix gradient = matrix_of(&c->in[MUON_GRADIENT]);
    matrix direction = matrix_of(&c->out[MUON_DIRECTION]);
    float share = (float)((1 - MUON_MOMENTUM) * c->batch->gradient_scale);

    for_chunks(state_of(backend)->stream, 1, tensor_count(&c->out[0]), [=] __device__(chunk k) {
        floats added = load(gradient, k) * share;
        floats m = load(buffer, k) * (float)MUON_MOMENTUM + added;

        store(new_buffer, k, m);
        store(direction, k, m * (float)MUON_MOMENTUM + added);
    });
}

CUDA_KERNEL(normalize)
{
    cudaStream_t stream = state_of(backend)->stream;
    matrix x = matrix_of(&c->in[0]), y = matrix_of(&c->out[0]), by_row = flat(c->workspace);
    int64_t rows = tensor_rows(&c->in[0]), width = tensor_width(&c->in[0]);
    float *squares = (float *)c->workspace; /* [rows], and then their sum */

    if (rows == 0)
        return;
    for_rows(stream, rows, width, [=] __device__(team t) {
        float sum = 0;

        t.each([&](chunk k) {
            floats values = load(x, k);

            sum += sum_of(values * values, k);
        });
        sum = t.sum(sum);
        if (t.leads)
            squares[t.row] = sum;
    });
    for_rows(stream, 1, rows, [=] __device__(team t) {
        float sum = 0;

        t.each([&](chunk k) { sum += sum_of(load(by_row, k), k); });
        sum = t.sum(sum);
        if (t.leads)
            squares[rows] = sum;
    });
    for_chunks(stream, 1, rows * width, [=] __device__(chunk k) {
        store(y, k, load(x, k) * (1 / fmaxf(sqrtf(squares[rows]), (float)MUON_LEAST_NORM)));
    });
}

CUDA_KERNEL(iterate)
{
    const cuda_state *state = state_of(backend);
    newton_schulz step = newton_schulz_of(c);
    matrix s = step.gram.c, square = step.square.c;

    if (step.side == 0)
        return;
    cuda_multiply_any_size(state, step.gram);
    cuda_multiply_any_size(state, step.square);
    for_chunks(state->stream, step.side, step.side, [=] __device__(chunk k) {
        floats sum = load(s, k) * (float)NEWTON_SCHULZ_B + load(square, k) * (float)NEWTON_SCHULZ_C;

        EACH_LANE (i)
            sum.at[i] += k.column + i == k.row ? (float)NEWTON_SCHULZ_A : 0;
        store(s, k, sum);
    });
    cuda_multiply_any_size(state, step.apply);
}

CUDA_KERNEL(normalize_each)
{
    for_each_matrix(backend, c, normalize);
}

CUDA_KERNEL(iterate_each)
{
    for_each_matrix(backend, c, iterate);
}

CUDA_KERNEL(muon)
{
    matrix weights = flat(c->in[MUON_WEIGHT].data), new_weights = flat(c->out[MUON_WEIGHT].data);
    matrix direction = matrix_of(&c->in[MUON_DIRECTION]);
    muon_step s = muon_step_of(c);

    for_chunks(state_of(backend)->stream, 1, tensor_count(&c->out[0]), [=] __device__(chunk k) {
        floats w = load(weights, k);

        store(new_weights, k, w + (w * -s.shrink + load(direction, k) * -s.rate));
    });
}

const struct kernel cuda_updates[] = {
    {.op = &op_adamw, .run = adamw},
    {.op = &op_sgd, .run = sgd},
    {.op = &op_muon_momentum, .run = muon_momentum},
    {.op = &op_normalize, .run = normalize_each},
    {.op = &op_newton_schulz, .run = iterate_each},
    {.op = &op_muon, .run = muon},
    {},
};

/* In double, where a scaled fp16 gradient cannot overflow. Each block gives one part. */
static __global__ void add_squares(matrix x, int64_t count, double *parts)
{
    __shared__ double sums[BLOCK_THREADS];
    int64_t first = ((int64_t)blockIdx.x * BLOCK_THREADS + threadIdx.x) * LANES;
    double sum = 0;

    for (int64_t at = first; at < count; at += (int64_t)gridDim.x * BLOCK_THREADS * LANES) {
        floats values = load(x, chunk_at(0, at, count));

        EACH_LANE (i)
            sum += (double)values.at[i] * values.at[i];
    }
    sums[threadIdx.x] = sum;
    for (unsigned half = BLOCK_THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0)
        parts[blockIdx.x] = sums[0];
}

static int launch_sum_squares(struct gpu_stream *stream, const float *x, int64_t count,
                              double *parts)
{
    constexpr int64_t PER_BLOCK = 4 * BLOCK_THREADS * LANES;
    int blocks = (int)MIN(ceil_div(count, PER_BLOCK), (int64_t)MOST_SQUARE_PARTS);

    launch(add_squares, blocks, BLOCK_THREADS, (cudaStream_t)stream, flat(x), count, parts);
    return blocks;
}

static double sum_squares(const backend *backend, const float *x, int64_t count)
{
    const cuda_state *state = state_of(backend);
    int parts = launch_sum_squares(state->gpu.compute, x, count, state->square_parts);
    double sum = 0;

    backend->wait(backend);
    for (int i = 0; i < parts; i++)
        sum += state->square_parts[i];
    return sum;
}

void cuda_install_updates(backend *backend)
{
    backend->sum_squares = sum_squares;
    state_of(backend)->gpu.sum_squares = launch_sum_squares;
}
