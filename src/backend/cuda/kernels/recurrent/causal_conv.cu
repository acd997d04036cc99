/* causal_conv.cu: a block takes 64 rows of 64 features through shared memory, with the rows before
 * them, so that global memory is read about once however many taps there are. */
#include "backend/cuda/kernels/reductions.cuh"

extern "C" {
#include "backend/recurrent.h"
}

namespace conv
{

constexpr int ROWS = GPU_CONV_ROWS, CHUNKS = 8, COLUMNS = CHUNKS * LANES;
constexpr int ROW_STEP = BLOCK_THREADS / CHUNKS; /* from one of a thread's rows to the next */

struct arguments {
    matrix x, weight, dy, out;
    const int32_t *positions;
    int64_t rows, width, length, first_position;
    int64_t slabs, own_rows; /* blocks side by side; the rows of `out` that each one writes */
    int taps;
    bool silu;
    float *state, *partial_sums; /* either may be NULL */
};

/* One row of a block. A chunk's halves lie apart, so that threads read different banks. */
struct line {
    float4 halves[2][CHUNKS];

    __device__ floats own() const
    {
        float4 low = halves[0][threadIdx.x % CHUNKS], high = halves[1][threadIdx.x % CHUNKS];

        return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }

    __device__ void set_own(const floats &x)
    {
        halves[0][threadIdx.x % CHUNKS] = {x.at[0], x.at[1], x.at[2], x.at[3]};
        halves[1][threadIdx.x % CHUNKS] = {x.at[4], x.at[5], x.at[6], x.at[7]};
    }

    /* The floats in their order in memory, and the column that each is. */
    __device__ float &slot(int index)
    {
        return ((float *)halves)[index];
    }

    static __device__ int column_of(int index)
    {
        return index / 4 % CHUNKS * LANES + index / (4 * CHUNKS) * 4 + index % 4;
    }
};

struct place {
    int64_t span, row, column; /* the last two are the block's first */
};

DEVICE place place_of_block(const arguments &a)
{
    int64_t span = quotient(blockIdx.x, a.slabs);

    return {span, span * a.own_rows, (blockIdx.x - span * a.slabs) * COLUMNS};
}

/* The thread's chunk of the block's row r; empty outside the tensor. */
template <bool PLAIN> DEVICE chunk own_chunk(const arguments &a, place p, int64_t r)
{
    chunk k = chunk_at(p.row + r, p.column + threadIdx.x % CHUNKS * LANES, a.width);

    return {k.row, k.column, k.row >= 0 && k.row < a.rows ? k.count : 0, PLAIN};
}

DEVICE chunk chunk_of_state(const arguments &a, place p, int index)
{
    return chunk_at(index, p.column + threadIdx.x % CHUNKS * LANES, a.width);
}

struct stage {
    line x[ROWS + MOST_TAPS - 1]; /* the block's row r is at r + taps - 1 */
    line weight[MOST_TAPS];       /* by how far back the row lies */
    int taps_at[ROWS];            /* how many rows the result at each reads */

    template <bool PLAIN> __device__ void fill(const arguments &a, place p)
    {
        constexpr int ROUNDS = (ROWS + MOST_TAPS - 1 + ROW_STEP - 1) / ROW_STEP;
        int t = threadIdx.x, earlier = a.taps - 1;
        floats loaded[ROUNDS];

#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            int r = round * ROW_STEP + t / CHUNKS - earlier;

            loaded[round] = load(r < ROWS ? a.x : matrix{}, own_chunk<PLAIN>(a, p, r));
        }
        if (a.state && p.row == 0 && t / CHUNKS < earlier)
            loaded[0] = load(matrix{a.state, DTYPE_F32, a.width}, chunk_of_state(a, p, t / CHUNKS));
        for (int back = t / COLUMNS; back < a.taps; back += BLOCK_THREADS / COLUMNS) {
            int64_t n = p.column + line::column_of(t % COLUMNS);

            weight[back].slot(t % COLUMNS) = n < a.width ? get(a.weight, n, earlier - back) : 0;
        }
        if (t < ROWS) {
            int64_t row = p.row + t;
            int64_t position = row >= a.rows ? -1
                               : a.positions
                                   ? a.positions[row]
                                   : a.first_position + row - quotient(row, a.length) * a.length;

            taps_at[t] = (int)MIN(position + 1, a.taps);
        }
#pragma unroll
        for (int round = 0; round < ROUNDS; round++)
            if (round * ROW_STEP + t / CHUNKS < ROWS + earlier)
                x[round * ROW_STEP + t / CHUNKS].set_own(loaded[round]);
        __syncthreads();
    }

    __device__ floats convolved(const arguments &a, int r) const
    {
        floats sum = {};

        for (int back = 0; back < taps_at[r]; back++)
            sum = sum + weight[back].own() * x[r + a.taps - 1 - back].own();
        return sum;
    }
};

DEVICE float sigmoid(float x)
{
    return __fdividef(1, 1 + __expf(-x));
}

template <bool PLAIN> static __global__ void __launch_bounds__(BLOCK_THREADS) forward(arguments a)
{
    __shared__ stage s;
    const place p = place_of_block(a);
    int first = threadIdx.x / CHUNKS;

    s.fill<PLAIN>(a, p);
    for (int r = first; r < ROWS; r += ROW_STEP) {
        floats y = s.convolved(a, r);

        EACH_LANE (i)
            y.at[i] *= a.silu ? sigmoid(y.at[i]) : 1;
        store(a.out, own_chunk<PLAIN>(a, p, r), y);
    }
    /* The blocks that have read the state write it. */
    if (a.state && p.row == 0 && first < a.taps - 1)
        store(matrix{a.state, DTYPE_F32, a.width}, chunk_of_state(a, p, first),
              a.rows <= ROWS ? s.x[a.rows + first].own()
                             : load(a.x, own_chunk<PLAIN>(a, p, a.rows - (a.taps - 1) + first)));
}

template <bool PLAIN> static __global__ void __launch_bounds__(BLOCK_THREADS) backward(arguments a)
{
    __shared__ stage s;
    __shared__ line dz[ROWS]; /* the gradient of the sum, before any silu */
    const place p = place_of_block(a);
    int t = threadIdx.x, own_rows = (int)a.own_rows;
    floats dy[ROWS / ROW_STEP];

#pragma unroll
    for (int round = 0; round < ROWS / ROW_STEP; round++)
        dy[round] = load(a.dy, own_chunk<PLAIN>(a, p, round * ROW_STEP + t / CHUNKS));
    s.fill<PLAIN>(a, p);
#pragma unroll
    for (int round = 0; round < ROWS / ROW_STEP; round++) {
        int r = round * ROW_STEP + t / CHUNKS;

        if (a.silu) {
            floats z = s.convolved(a, r);

            EACH_LANE (i) {
                float gate = sigmoid(z.at[i]);

                dy[round].at[i] *= gate + z.at[i] * gate * (1 - gate);
            }
        }
        dz[r].set_own(dy[round]);
    }
    __syncthreads();
    for (int r = t / CHUNKS; r < own_rows; r += ROW_STEP) {
        floats dx = {};

        for (int on = 0; on < a.taps && on < s.taps_at[r + on]; on++)
            dx = dx + s.weight[on].own() * dz[r + on].own();
        store(a.out, own_chunk<PLAIN>(a, p, r), dx);
    }
    for (int back = t / COLUMNS; a.partial_sums && back < a.taps; back += BLOCK_THREADS / COLUMNS) {
        int64_t n = p.column + line::column_of(t % COLUMNS);
        int tap = a.taps - 1 - back;
        float sum = 0;

#pragma unroll 4
        for (int r = 0; r < own_rows; r++)
            sum +=
                back < s.taps_at[r] ? dz[r].slot(t % COLUMNS) * s.x[r + tap].slot(t % COLUMNS) : 0;
        if (n < a.width)
            a.partial_sums[(p.span * a.width + n) * a.taps + tap] = sum;
    }
}

CUDA_KERNEL(run)
{
    const tensor *x = &c->in[CONV_X], *weight = &c->in[CONV_WEIGHT];
    bool is_forward = c->node->op == &op_causal_conv;
    cudaStream_t stream = state_of(backend)->stream;
    const arguments a = {
        .x = matrix_of(x),
        .weight = matrix_of(weight),
        .dy = matrix_of(&c->in[CONV_DY]),
        .out = matrix_of(&c->out[0]),
        .positions = (const int32_t *)c->in[CONV_POSITIONS].data,
        .rows = tensor_rows(x),
        .width = tensor_width(x),
        .length = tensor_dim(x, 1),
        .first_position = x->box.at[1].begin,
        .slabs = ceil_div(tensor_width(x), COLUMNS),
        .own_rows = is_forward ? (int64_t)ROWS : gpu_conv_grad_rows(c),
        .taps = (int)SETTINGS(c->node, causal_conv)->taps,
        .silu = SETTINGS(c->node, causal_conv)->silu,
        .state = c->state,
        .partial_sums = c->node->out[CONV_WEIGHT] ? (float *)c->workspace : nullptr,
    };
    bool is_plain = are_plain({a.x, a.dy, a.out}) && a.width % LANES == 0;
    int64_t spans = ceil_div(a.rows, a.own_rows);

    launch(is_forward ? (is_plain ? forward<true> : forward<false>)
                      : (is_plain ? backward<true> : backward<false>),
           spans * a.slabs, BLOCK_THREADS, stream, a);
    if (c->node->out[CONV_WEIGHT])
        add_rows(
            stream, spans, a.width * a.taps, false,
            {{a.partial_sums, DTYPE_F32, a.width * a.taps}, repeated_row(&c->out[CONV_WEIGHT])});
}

} // namespace conv

const struct kernel cuda_causal_conv[] = {
    {.op = &op_causal_conv, .run = conv::run},
    {.op = &op_causal_conv_grad, .run = conv::run},
    {},
};
