/* tiles.cuh: 64 x 64 matrices, and their products by a block of four warps. Elements are floats, or
 * bf16 for the tensor cores; sums are floats either way.
 *
 * A matrix lies densely in global memory, as a `tile` in shared memory, or as a `fragment` in the
 * block's registers. Each warp has 16 rows of a fragment, and each thread parts of two of them. */
#ifndef APT_BACKEND_CUDA_KERNELS_RECURRENT_TILES_CUH
#define APT_BACKEND_CUDA_KERNELS_RECURRENT_TILES_CUH

#include "backend/cuda/kernels/recurrent/instructions.cuh"
#include "backend/cuda/kernels/reductions.cuh"

#define UNROLLED _Pragma("unroll")

namespace tiles
{

constexpr int SIDE = 64, WARPS = 4, THREADS = WARPS * WARP, WARP_ROWS = SIDE / WARPS;
constexpr int MOST_SHARED_BYTES = 99 * 1024; /* for a block, on the cards with the least */

using bf16 = uint16_t;
template <typename E> constexpr dtype TYPE_OF = sizeof(E) == 2 ? DTYPE_BF16 : DTYPE_F32;
template <typename E> constexpr int PER_WORD = sizeof(uint4) / sizeof(E);

/* The spare word puts neighbouring rows in different banks. */
template <typename E> struct alignas(sizeof(uint4)) tile {
    E at[SIDE][SIDE + PER_WORD<E>];
};

/* By group of 8 columns: two neighbours in the thread's upper row, and two in its lower. */
struct fragment {
    float at[SIDE / 8][4];
};

/* The part of a larger matrix that starts at (row, column). Beyond its size a tile has zeros. */
struct window {
    matrix m;
    int64_t row, column;
    int rows, columns;
};

DEVICE int lane()
{
    return threadIdx.x % WARP;
}

DEVICE int warp_row()
{
    return threadIdx.x / WARP * WARP_ROWS;
}

/* `half` is 0 for the thread's upper row, and 1 for its lower. */
DEVICE int own_row(int half)
{
    return warp_row() + lane() / 4 + 8 * half;
}

DEVICE int own_column(int group)
{
    return 8 * group + lane() % 4 * 2;
}

/* Declares i and j, the place of element [group][part] of a fragment. */
#define EACH_OWN(group, part)                                                       \
    UNROLLED for (int group = 0; group < SIDE / 8; group++)                         \
        UNROLLED for (int part = 0; part < 4;                                       \
                      part++) if ([[maybe_unused]] const int i = own_row(part / 2), \
                                  j = own_column(group) + part % 2;                 \
                                  true)

DEVICE void set_element(float &to, float x)
{
    to = x;
}

DEVICE void set_element(bf16 &to, float x)
{
    to = (bf16)narrow(x, DTYPE_BF16);
}

DEVICE float2 get_pair(const float *from)
{
    return *(const float2 *)from;
}

DEVICE float2 get_pair(const bf16 *from)
{
    uint32_t bits = *(const uint32_t *)from;

    return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)};
}

DEVICE void set_pair(float *to, float a, float b)
{
    *(float2 *)to = {a, b};
}

DEVICE void set_pair(bf16 *to, float a, float b)
{
    *(__nv_bfloat162 *)to = __floats2bfloat162_rn(a, b);
}

/* Between tiles and fragments. A warp touches only its own rows. */

template <typename E> DEVICE fragment read(const tile<E> &t)
{
    fragment x;

    EACH_OWN (g, p)
        if (p % 2 == 0) {
            float2 pair = get_pair(&t.at[i][j]);

            x.at[g][p] = pair.x, x.at[g][p + 1] = pair.y;
        }
    return x;
}

template <typename E> DEVICE void write(tile<E> &t, const fragment &x)
{
    EACH_OWN (g, p)
        if (p % 2 == 0)
            set_pair(&t.at[i][j], x.at[g][p], x.at[g][p + 1]);
}

DEVICE void add(fragment &sum, const fragment &x)
{
    EACH_OWN (g, p)
        sum.at[g][p] += x.at[g][p];
}

/* Row i by factor(i). */
template <typename Factor> DEVICE fragment scaled(fragment x, Factor factor)
{
    const float factors[] = {factor(own_row(0)), factor(own_row(1))};

    EACH_OWN (g, p)
        x.at[g][p] *= factors[p / 2];
    return x;
}

/* Adds the thread's part of its two rows' dot products. */
DEVICE void add_dots(values<2> &sums, const fragment &a, const fragment &b)
{
    EACH_OWN (g, p)
        sums.at[p / 2] += a.at[g][p] * b.at[g][p];
}

/* Over the lanes whose numbers differ in the bits from `lowest` up to below `end`. */
DEVICE float sum_lanes(float x, int lowest, int end)
{
    UNROLLED for (int distance = lowest; distance < end; distance *= 2) x +=
        __shfl_xor_sync(~0U, x, distance);
    return x;
}

/* Sums the parts of each row, and gives one thread body(i, sum). */
template <typename Body> DEVICE void with_row_sums(values<2> parts, Body body)
{
    UNROLLED for (int half = 0; half < 2; half++)
    {
        float sum = sum_lanes(parts.at[half], 1, 4);

        if (lane() % 4 == 0)
            body(own_row(half), sum);
    }
}

/* From global memory. A tile may be read after `arrive`. */

template <typename E> DEVICE void fetch(tile<E> &t, const E *dense)
{
    constexpr int STEP = THREADS * PER_WORD<E>;

    UNROLLED for (int round = 0; round < SIDE * SIDE / STEP; round++)
    {
        unsigned at = round * STEP + threadIdx.x * PER_WORD<E>;

        start_copy(&t.at[at / SIDE][at % SIDE], dense + at);
    }
}

/* The eight elements from index `at` of a tile. */
DEVICE chunk chunk_of(const window &w, unsigned at)
{
    int row = at / SIDE, column = at % SIDE;

    return {w.row + row, w.column + column, row < w.rows ? MIN(w.columns - column, LANES) : 0};
}

template <typename E> DEVICE void fetch(tile<E> &t, const window &w)
{
#pragma unroll 1
    for (unsigned at = threadIdx.x * LANES; at < SIDE * SIDE; at += THREADS * LANES) {
        chunk k = chunk_of(w, at);
        E *to = &t.at[at / SIDE][at % SIDE];
        const uint4 *words = words_of(w.m, k);

        if (words && w.m.dtype == TYPE_OF<E>) {
            UNROLLED for (int n = 0; n < LANES / PER_WORD<E>; n++)
                start_copy((uint4 *)to + n, words + n);
        } else {
            floats x = load(w.m, k);

            EACH_LANE (n)
                set_element(to[n], x.at[n]);
        }
    }
}

DEVICE void arrive()
{
    close_copies();
    await_copies<0>();
    __syncthreads();
}

/* To global memory. A warp moves only its own rows. */

template <typename E> DEVICE void save(E *dense, const tile<E> &t)
{
    constexpr int STEP = WARP * PER_WORD<E>;

    UNROLLED for (int round = 0; round < WARP_ROWS * SIDE / STEP; round++)
    {
        unsigned at = warp_row() * SIDE + round * STEP + lane() * PER_WORD<E>;

        *(uint4 *)(dense + at) = *(const uint4 *)&t.at[at / SIDE][at % SIDE];
    }
}

template <typename E> DEVICE void save(const window &w, const tile<E> &t)
{
#pragma unroll 1
    for (unsigned own = lane() * LANES; own < WARP_ROWS * SIDE; own += WARP * LANES) {
        unsigned at = warp_row() * SIDE + own;

        store(w.m, chunk_of(w, at),
              load(matrix{(void *)&t.at[at / SIDE][at % SIDE], TYPE_OF<E>}, chunk{0, 0, LANES}));
    }
}

/* By way of a tile, which then holds it too. No other warp may be reading that. */
template <typename Target, typename E> DEVICE void emit(Target to, tile<E> &way, const fragment &x)
{
    __syncwarp();
    write(way, x);
    __syncwarp();
    save(to, way);
}

/* Products: sum += a b, where either may lie transposed. */

enum form { AB, AT_B, A_BT };

template <form FORM> DEVICE void multiply(fragment &sum, const tile<float> &a, const tile<float> &b)
{
#pragma unroll 1 /* more would spill on sm_120 */
    for (int k = 0; k < SIDE; k++) {
        EACH_OWN (g, p)
            sum.at[g][p] +=
                (FORM == AT_B ? a.at[k][i] : a.at[i][k]) * (FORM == A_BT ? b.at[j][k] : b.at[k][j]);
    }
}

/* Each group of eight lanes names the 8 x 8 matrix at depth k, and at `other` in a or b. */
template <bool DEPTH_IS_DOWN>
DEVICE void load_operand(uint32_t (&parts)[4], const tile<bf16> &t, int k, int other)
{
    load_matrices<DEPTH_IS_DOWN>(parts, DEPTH_IS_DOWN ? &t.at[k + lane() % 8][other]
                                                      : &t.at[other + lane() % 8][k]);
}

template <form FORM> DEVICE void multiply(fragment &sum, const tile<bf16> &a, const tile<bf16> &b)
{
    int inner = lane() / 8 % 2 * 8, outer = lane() / 16 * 8;

    UNROLLED for (int k = 0; k < SIDE; k += 16)
    {
        uint32_t left[4], right[4];

        load_operand<FORM == AT_B>(left, a, k + outer, warp_row() + inner);
        UNROLLED for (int g = 0; g < SIDE / 8; g += 2)
        {
            load_operand<FORM != A_BT>(right, b, k + inner, 8 * g + outer);
            multiply_matrices(sum.at[g], left, right[0], right[1]);
            multiply_matrices(sum.at[g + 1], left, right[2], right[3]);
        }
    }
}

template <form FORM, typename E> DEVICE fragment multiplied(const tile<E> &a, const tile<E> &b)
{
    fragment sum = {};

    multiply<FORM>(sum, a, b);
    return sum;
}

template <typename Block, typename Argument>
static __global__ void __launch_bounds__(THREADS) run_blocks(const Argument argument)
{
    shared_memory<Block>().run(argument, blockIdx.x);
}

/* Calls run(argument, index) on a Block in shared memory, for each index below the count. */
template <typename Block, typename Argument>
static void for_blocks(cudaStream_t stream, int64_t count, const Argument &argument)
{
    static_assert(sizeof(Block) <= MOST_SHARED_BYTES);
    allow_shared_memory(run_blocks<Block, Argument>, sizeof(Block));
    launch<sizeof(Block)>(run_blocks<Block, Argument>, count, THREADS, stream, argument);
}

} // namespace tiles

#endif
