/* reductions.cuh: sums along rows and down columns, each in an order that the shape alone fixes. */
#ifndef APT_BACKEND_CUDA_KERNELS_REDUCTIONS_CUH
#define APT_BACKEND_CUDA_KERNELS_REDUCTIONS_CUH

#include "backend/cuda/kernels/chunks.cuh"

constexpr int WARP = 32;

/* The threads that share a row: part of a warp, or a whole block. All of a block's threads must
 * reach each reduction, so those past the last row get one of no width. Their `row` is out of
 * range, so index by it only within `each`, or if `width` or `leads` is set. */
struct team {
    int64_t row, width;
    int size, member;
    bool leads; /* one thread of each real row */

    template <typename Combine> __device__ float reduce(float x, Combine combine) const
    {
        __shared__ float by_warp[BLOCK_THREADS / WARP];

        for (int distance = MIN(size, WARP) / 2; distance > 0; distance /= 2)
            x = combine(x, __shfl_xor_sync(~0U, x, distance));
        if (size <= WARP)
            return x;
        __syncthreads(); /* the reduction before has been read */
        if (member % WARP == 0)
            by_warp[member / WARP] = x;
        __syncthreads();
        x = by_warp[0];
        for (int warp = 1; warp < BLOCK_THREADS / WARP; warp++)
            x = combine(x, by_warp[warp]);
        return x;
    }

    __device__ float sum(float x) const
    {
        return reduce(x, [](float a, float b) { return a + b; });
    }

    __device__ float max(float x) const
    {
        return reduce(x, [](float a, float b) { return fmaxf(a, b); });
    }

    /* Runs body(chunk) on this thread's share of the row's first `columns`. */
    template <typename Body> __device__ void each(int64_t columns, Body body) const
    {
        int64_t end = width ? columns : 0;

#pragma unroll 2
        for (int64_t column = member * LANES; column < end; column += size * LANES)
            body(chunk_at(row, column, end));
    }

    template <typename Body> __device__ void each(Body body) const
    {
        each(width, body);
    }
};

/* All of a team's threads must call it. */
DEVICE float row_max(const team &t, matrix m)
{
    float largest = -INFINITY;

    t.each([&](chunk k) {
        floats x = load(m, k);

        EACH_LANE (i)
            largest = i < k.count ? fmaxf(largest, x.at[i]) : largest;
    });
    return t.max(largest);
}

template <typename Body>
static __global__ void run_teams(int64_t rows, int64_t width, int size, Body body)
{
    int thread = (int)threadIdx.x, member = thread & (size - 1);
    int64_t row = (int64_t)blockIdx.x * (BLOCK_THREADS / size) + thread / size;

    body(team{row, row < rows ? width : 0, size, member, row < rows && member == 0});
}

/* Runs body(team) for each row of [rows, width]. */
template <typename Body>
static void for_rows(cudaStream_t stream, int64_t rows, int64_t width, Body body)
{
    int size = 1;

    while (size < WARP && size * LANES < width)
        size *= 2;
    if (width >= BLOCK_THREADS * LANES)
        size = BLOCK_THREADS;
    launch(run_teams<Body>, ceil_div(rows * size, BLOCK_THREADS), BLOCK_THREADS, stream, rows,
           width, size, body);
}

/* out[r] = start + the sum of term(chunk) over rows r, r + count, and so on. */
template <typename Term>
static void fold_rows(cudaStream_t stream, int64_t rows, int64_t width, int64_t count, matrix out,
                      matrix start, Term term)
{
    for_chunks(stream, count, width, [=] __device__(chunk c) {
        floats sum = load(start, c);

#pragma unroll 4
        for (int64_t row = c.row; row < rows; row += count)
            sum = sum + term(chunk{row, c.column, c.count});
        store(out, c, sum);
    });
}

struct matrix_term {
    matrix m;

    __device__ floats operator()(chunk c) const
    {
        return load(m, c);
    }
};

/* The call's output (+)= the sum of term(chunk) over the rows, as a tree through `scratch`. */
template <typename Term>
static void sum_columns(cudaStream_t stream, room scratch, const call *c, int64_t rows, Term term)
{
    constexpr int64_t FAN_IN = 32;
    int64_t width = tensor_count(&c->out[0]), pitch = round_up(MAX(width, 1), LANES);
    int64_t count = MIN(ceil_div(rows, FAN_IN), scratch.bytes / (pitch * (int64_t)sizeof(float)));
    matrix out = repeated_row(&c->out[0]), start = c->accumulate ? out : matrix{};
    matrix partial = {scratch.memory, DTYPE_F32, pitch, false};

    if (count <= 1) {
        fold_rows(stream, rows, width, 1, out, start, term);
        return;
    }
    fold_rows(stream, rows, width, count, partial, matrix{}, term);
    for (; count > FAN_IN;
         count = ceil_div(count, FAN_IN)) /* a thread alone reads what it writes */
        fold_rows(stream, count, width, ceil_div(count, FAN_IN), partial, matrix{},
                  matrix_term{partial});
    fold_rows(stream, count, width, 1, out, start, matrix_term{partial});
}

#endif
