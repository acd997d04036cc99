/* updates.cu: the optimizers, and the gradient's norm. */
#include "backend/cuda/kernels/chunks.cuh"

static matrix flat(const float *data)
{
    return {(void *)data, DTYPE_F32, 0, false};
}

static void adamw(const backend *backend, const update *u)
{
    matrix weights = flat(u->weights), gradient = flat(u->gradient);
    matrix means = flat(u->moments[0]), squares = flat(u->moments[1]);
    float scale = (float)u->gradient_scale, shrink = (float)(u->lr * u->decay), eps = (float)u->eps;
    float mean_rate = (float)(1 - u->betas[0]), square_rate = (float)(1 - u->betas[1]);
    float rate = (float)(u->lr / u->corrections[0]), unbias = (float)(1 / sqrt(u->corrections[1]));

    for_chunks(state_of(backend)->stream, 1, u->count, [=] __device__(chunk k) {
        floats g = load(gradient, k) * scale, w = load(weights, k);
        floats m = load(means, k), v = load(squares, k);

        EACH_LANE (i) {
            m.at[i] += mean_rate * (g.at[i] - m.at[i]);
            v.at[i] += square_rate * (g.at[i] * g.at[i] - v.at[i]);
            w.at[i] -= shrink * w.at[i] + rate * m.at[i] / (sqrtf(v.at[i]) * unbias + eps);
        }
        store(means, k, m);
        store(squares, k, v);
        store(weights, k, w);
    });
}

static void sgd(const backend *backend, const update *u)
{
    matrix weights = flat(u->weights), gradient = flat(u->gradient), velocity = flat(u->moments[0]);
    float scale = (float)u->gradient_scale, decay = (float)u->decay;
    float lr = (float)u->lr, momentum = (float)u->momentum;

    for_chunks(state_of(backend)->stream, 1, u->count, [=] __device__(chunk k) {
        floats w = load(weights, k);
        floats step = load(gradient, k) * scale + w * decay + load(velocity, k) * momentum;

        if (velocity.data)
            store(velocity, k, step);
        store(weights, k, w + step * -lr);
    });
}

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
    backend->adamw = adamw;
    backend->sgd = sgd;
    backend->sum_squares = sum_squares;
    state_of(backend)->gpu.sum_squares = launch_sum_squares;
}
