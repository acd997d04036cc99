/* reductions.cuh: sums along rows and down columns, each in an order that the shape alone fixes. */
#ifndef APT_BACKEND_CUDA_KERNELS_REDUCTIONS_CUH
#define APT_BACKEND_CUDA_KERNELS_REDUCTIONS_CUH

#include "backend/cuda/kernels/chunks.cuh"

constexpr int WARP = 32, MOST_THREADS = 1024;
/* Code for any type needs more than the 64 registers that a thread of the largest block gets. */
template <bool PLAIN> constexpr int LARGEST_TEAM = PLAIN ? MOST_THREADS : MOST_THREADS / 2;

/* The threads that share a row: part of a warp, or a whole block. All of a block's threads must
 * reach each reduction, so those past the last row get one of no width. Their `row` is out of
 * range, so index by it only within `each`, or if `width` or `leads` is set. */
struct team {
    int64_t row, width;
    int size, member;
    bool leads;    /* one thread of each real row */
    bool is_plain; /* as its whole chunks are */

    template <int N, typename Combine>
    __device__ values<N> reduce_each(values<N> x, Combine combine) const
    {
        __shared__ values<N> by_warp[MOST_THREADS / WARP];

#pragma unroll
        for (int distance = WARP / 2; distance > 0; distance /= 2)
            for (int i = 0; distance < size && i < N; i++)
                x.at[i] = combine(x.at[i], __shfl_xor_sync(~0U, x.at[i], distance));
        if (size <= WARP)
            return x;
        __syncthreads(); /* the reduction before has been read */
        if (member % WARP == 0)
            by_warp[member / WARP] = x;
        __syncthreads();
        x = by_warp[0];
        for (int warp = 1; warp < size / WARP; warp++)
            for (int i = 0; i < N; i++)
                x.at[i] = combine(x.at[i], by_warp[warp].at[i]);
        return x;
    }

    template <int N> __device__ values<N> sums(values<N> x) const
    {
        return reduce_each(x, [](float a, float b) { return a + b; });
    }

    template <typename Combine> __device__ float reduce(float x, Combine combine) const
    {
        return reduce_each<1>({x}, combine).at[0];
    }

    __device__ float sum(float x) const
    {
        return sums<1>({x}).at[0];
    }

    __device__ float max(float x) const
    {
        return reduce(x, [](float a, float b) { return fmaxf(a, b); });
    }

    /* Runs body(chunk) on this thread's share of the row's first `columns`. */
    template <typename Body> __device__ void each(int64_t columns, Body body) const
    {
        int64_t end = width ? columns : 0, column = member * LANES;

        if (is_plain) {
#pragma unroll 2
            for (; column + LANES <= end; column += size * LANES)
                body(chunk{row, column, LANES, true});
        }
#pragma unroll 1
        for (; column < end; column += size * LANES)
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

template <bool PLAIN, typename Body>
static __global__ void __launch_bounds__(LARGEST_TEAM<PLAIN>, 1)
    run_teams(int64_t rows, int64_t width, int size, int per_block, Body body)
{
    int thread = (int)threadIdx.x, member = thread % size;
    int64_t row = (int64_t)blockIdx.x * per_block + thread / size;

    body(team{row, row < rows ? width : 0, size, member, row < rows && member == 0, PLAIN});
}

/* Runs body(team) for each row of [rows, width]. `size` divides WARP or is a multiple of it. */
template <bool PLAIN, typename Body>
static void for_teams(cudaStream_t stream, int64_t rows, int64_t width, int size, Body body)
{
    int per_block = size > WARP ? 1 : BLOCK_THREADS / size;

    launch(run_teams<PLAIN, Body>, ceil_div(rows, per_block), per_block * size, stream, rows, width,
           size, per_block, body);
}

/* The least that has a thread for each chunk of a row. */
static inline int64_t team_to_cover(int64_t width)
{
    int64_t size = 1;

    while (size < WARP && size * LANES < width)
        size *= 2;
    return round_up(ceil_div(MAX(width, 1), LANES), size);
}

/* A thread gets a few chunks. The widest rows get the largest team, so that few are open at once
 * and a second pass finds them in the cache. */
template <bool PLAIN> static int team_for(int64_t width)
{
    if (width >= 4 * MOST_THREADS * LANES)
        return LARGEST_TEAM<PLAIN>;
    return width >= BLOCK_THREADS * LANES ? BLOCK_THREADS : (int)MIN(team_to_cover(width), WARP);
}

template <typename Body>
static void for_rows(cudaStream_t stream, int64_t rows, int64_t width, Body body)
{
    for_teams<false>(stream, rows, width, team_for<false>(width), body);
}

template <typename Body>
static void for_rows(cudaStream_t stream, int64_t rows, int64_t width, operands large, Body body)
{
    if (are_plain(large))
        for_teams<true>(stream, rows, width, team_for<true>(width), body);
    else
        for_rows(stream, rows, width, body);
}

struct row_sum {
    matrix rows, total; /* [count, width], and one row */
};

/* total (+)= the sum of the rows, for one sum or two. A team takes one chunk's columns, which suits
 * matrices that are small enough to be in the cache. */
static inline void add_rows(cudaStream_t stream, int64_t count, int64_t width, bool accumulate,
                            row_sum first, row_sum second = {})
{
    int64_t chunks = ceil_div(width, LANES), teams = second.total.data ? 2 * chunks : chunks;

    for_rows(stream, teams, MAX(count, 1) * LANES, [=] __device__(team t) {
        row_sum own = t.row < chunks ? first : second;
        chunk k = chunk_at(0, (t.row < chunks ? t.row : t.row - chunks) * LANES, width);
        floats sum = {};

        t.each(count * LANES, [&](chunk at) {
            sum = sum + load(own.rows, chunk{at.column / LANES, k.column, k.count});
        });
        sum = t.sums(sum);
        if (t.leads)
            store(own.total, k, accumulate ? load(own.total, k) + sum : sum);
    });
}

struct matrix_term {
    matrix m;

    __device__ floats operator()(chunk c) const
    {
        return load(m, c);
    }
};

/* out (+)= the sum of term(chunk) over the rows, by way of partial sums in the scratch room. */
template <typename Term>
static void sum_columns(const cuda_state *state, const tensor *out, bool accumulate, int64_t rows,
                        operands large, Term term)
{
    constexpr int64_t FAN_IN = 8, THREADS = 1 << 18;
    int64_t width = tensor_count(out), pitch = round_up(MAX(width, 1), LANES);
    int64_t most = MIN(THREADS * LANES, state->scratch.bytes / (int64_t)sizeof(float)) / pitch;
    int64_t count = MIN(ceil_div(rows, FAN_IN), most);
    bool is_direct = count <= 1;
    matrix sums = is_direct ? repeated_row(out) : matrix{state->scratch.memory, DTYPE_F32, pitch};
    matrix start = is_direct && accumulate ? sums : matrix{};

    count = MAX(count, 1);
    for_chunks(state->stream, count, width, large, [=] __device__(chunk c) {
        floats sum = load(start, of_any_type(c));

#pragma unroll 4
        for (chunk k = c; k.row < rows; k.row += count)
            sum = sum + term(k);
        store(sums, of_any_type(c), sum);
    });
    if (!is_direct)
        add_rows(state->stream, count, width, accumulate, {sums, repeated_row(out)});
}

static inline void sum_columns(const cuda_state *state, const tensor *out, bool accumulate,
                               int64_t rows, matrix m)
{
    sum_columns(state, out, accumulate, rows, {m}, matrix_term{m});
}

#endif
