/* chunks.cuh: how kernels reach memory. A thread works on eight neighbours in a row, as floats,
 * and moves them in 16-byte accesses wherever they are aligned.
 *
 * Types are chosen at run time, and those branches make a thread's loads wait for each other. So a
 * kernel may name its large operands, and is then compiled a second time for the usual case, in
 * which they are all plain: bf16, in aligned rows. */
#ifndef APT_BACKEND_CUDA_KERNELS_CHUNKS_CUH
#define APT_BACKEND_CUDA_KERNELS_CHUNKS_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <initializer_list>

#include "backend/cuda/state.h"

#define DEVICE static __device__ __forceinline__
#define EACH_LANE(i) _Pragma("unroll") for (int i = 0; i < LANES; i++)
#define CUDA_KERNEL(name) static void name(const struct backend *backend, const struct call *c)

constexpr int LANES = 8, BLOCK_THREADS = 256;

struct chunk {
    int64_t row, column;
    int count;     /* lanes that lie within the row */
    bool is_plain; /* known when compiling: it is whole or empty, and used on plain matrices only */
};

template <int COUNT> struct values {
    float at[COUNT];
};

using floats = values<LANES>;
using operands = std::initializer_list<matrix>;

/* An absent one counts as plain. */
static inline bool are_plain(operands all)
{
    for (matrix m : all)
        if (m.data && (m.dtype != DTYPE_BF16 || m.stride % LANES || (uintptr_t)m.data % 16))
            return false;
    return true;
}

/* A matrix whose every row is the same one. */
static inline matrix repeated_row(const tensor *t)
{
    return {t->data, t->dtype, 0, false};
}

DEVICE chunk chunk_at(int64_t row, int64_t column, int64_t width)
{
    return {row, column, (int)MIN(width - column, (int64_t)LANES)};
}

/* For an operand that the launch has not named. */
DEVICE chunk of_any_type(chunk c)
{
    return {c.row, c.column, c.count};
}

DEVICE float widen(uint32_t bits, dtype type)
{
    __half_raw half;

    half.x = (uint16_t)bits;
    return type == DTYPE_BF16 ? __uint_as_float(bits << 16) : __half2float(half);
}

DEVICE uint32_t narrow(float x, dtype type)
{
    return type == DTYPE_BF16 ? __nv_bfloat16_raw(__float2bfloat16_rn(x)).x
                              : __half_raw(__float2half_rn(x)).x;
}

DEVICE float get(matrix m, int64_t row, int64_t column)
{
    int64_t index = row * m.stride + column;

    return m.dtype == DTYPE_F32 ? ((const float *)m.data)[index]
                                : widen(((const uint16_t *)m.data)[index], m.dtype);
}

DEVICE void set(matrix m, int64_t row, int64_t column, float x)
{
    int64_t index = row * m.stride + column;

    if (m.dtype == DTYPE_F32)
        ((float *)m.data)[index] = x;
    else
        ((uint16_t *)m.data)[index] = (uint16_t)narrow(x, m.dtype);
}

/* The chunk as 16-byte words, or NULL if it is short or misaligned. */
DEVICE uint4 *words_of(matrix m, chunk c)
{
    char *first = (char *)m.data + (c.row * m.stride + c.column) * (m.dtype == DTYPE_F32 ? 4 : 2);

    return c.count == LANES && (uintptr_t)first % sizeof(uint4) == 0 ? (uint4 *)first : nullptr;
}

DEVICE uint4 *plain_word(matrix m, chunk c)
{
#ifndef __CUDA_ARCH__ /* as in the emulator */
    assert(m.dtype == DTYPE_BF16 && words_of(m, c));
#endif
    return (uint4 *)((uint16_t *)m.data + c.row * m.stride + c.column);
}

/* Starts the chunk on its way to the L2 cache, without taking registers for it. */
DEVICE void prefetch(matrix m, chunk c)
{
#ifdef __CUDA_ARCH__
    int size = c.is_plain || m.dtype != DTYPE_F32 ? 2 : 4;

    if (m.data && c.count > 0)
        asm("prefetch.L2 [%0];" ::"l"((char *)m.data + (c.row * m.stride + c.column) * size));
#endif
}

template <dtype TYPE> DEVICE floats widen_all(uint4 word)
{
    const uint32_t pairs[] = {word.x, word.y, word.z, word.w};
    floats x;

    EACH_LANE (i)
        x.at[i] = widen(i % 2 ? pairs[i / 2] >> 16 : pairs[i / 2], TYPE);
    return x;
}

template <dtype TYPE> DEVICE uint4 narrow_all(const floats &x)
{
    uint32_t pairs[LANES / 2];

#pragma unroll
    for (int i = 0; i < LANES; i += 2) { /* one instruction rounds two */
        __nv_bfloat162 brains = __floats2bfloat162_rn(x.at[i], x.at[i + 1]);
        __half2 halves = __floats2half2_rn(x.at[i], x.at[i + 1]);

        memcpy(&pairs[i / 2], TYPE == DTYPE_BF16 ? (void *)&brains : &halves, sizeof *pairs);
    }
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

/* Lanes beyond the row are zero, and so is all of an absent matrix. */
DEVICE floats load(matrix m, chunk c)
{
    floats x = {};

    if (c.is_plain)
        return widen_all<DTYPE_BF16>(m.data && c.count > 0 ? *plain_word(m, c) : uint4{});
    if (!m.data)
        return x;

    const uint4 *words = words_of(m, c);
    if (!words) {
        EACH_LANE (i)
            if (i < c.count)
                x.at[i] = get(m, c.row, c.column + i);
        return x;
    }
    if (m.dtype != DTYPE_F32)
        return m.dtype == DTYPE_BF16 ? widen_all<DTYPE_BF16>(*words) : widen_all<DTYPE_F16>(*words);

    float4 low = ((const float4 *)words)[0], high = ((const float4 *)words)[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

DEVICE void store(matrix m, chunk c, const floats &x)
{
    uint4 *words = words_of(m, c);

    if (c.is_plain) {
        if (c.count > 0)
            *plain_word(m, c) = narrow_all<DTYPE_BF16>(x);
    } else if (!words) {
        EACH_LANE (i)
            if (i < c.count)
                set(m, c.row, c.column + i, x.at[i]);
    } else if (m.dtype != DTYPE_F32) {
        *words = m.dtype == DTYPE_BF16 ? narrow_all<DTYPE_BF16>(x) : narrow_all<DTYPE_F16>(x);
    } else {
        ((float4 *)words)[0] = {x.at[0], x.at[1], x.at[2], x.at[3]};
        ((float4 *)words)[1] = {x.at[4], x.at[5], x.at[6], x.at[7]};
    }
}

DEVICE floats operator+(floats a, const floats &b)
{
    EACH_LANE (i)
        a.at[i] += b.at[i];
    return a;
}

DEVICE floats operator*(floats a, const floats &b)
{
    EACH_LANE (i)
        a.at[i] *= b.at[i];
    return a;
}

DEVICE floats operator*(floats a, float factor)
{
    EACH_LANE (i)
        a.at[i] *= factor;
    return a;
}

DEVICE float sum_of(const floats &x)
{
    return (x.at[0] + x.at[1]) + (x.at[2] + x.at[3]) + ((x.at[4] + x.at[5]) + (x.at[6] + x.at[7]));
}

/* Of the lanes within the row. */
DEVICE float sum_of(const floats &x, chunk c)
{
    float sum = 0;

    EACH_LANE (i)
        sum += i < c.count ? x.at[i] : 0;
    return sum;
}

/* n / divisor. A 64-bit division costs as much as the rest of a simple kernel. */
DEVICE int64_t quotient(int64_t n, int64_t divisor)
{
    return (n | divisor) >> 32 ? n / divisor : (uint32_t)n / (uint32_t)divisor;
}

template <size_t SHARED_BYTES = 0, typename... Parameters, typename... Arguments>
static void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, cudaStream_t stream,
                   Arguments... arguments)
{
    cudaLaunchConfig_t config = {};

    assert(blocks <= INT32_MAX);
    config.gridDim = dim3((unsigned)blocks);
    config.blockDim = dim3((unsigned)threads);
    config.dynamicSmemBytes = SHARED_BYTES;
    config.stream = stream;
    if (blocks > 0)
        CUDA(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <bool PLAIN, typename Body>
static __global__ void run_chunks(int64_t rows, int64_t width, int64_t per_row, Body body)
{
    int64_t index = (int64_t)blockIdx.x * BLOCK_THREADS + threadIdx.x;
    int64_t row = rows == 1 ? index >= per_row : quotient(index, per_row);
    int64_t column = (index - row * per_row) * LANES;

    if (row < rows)
        body(PLAIN ? chunk{row, column, LANES, true} : chunk_at(row, column, width));
}

/* Runs body(chunk) over [rows, width], with a thread for each chunk. */
template <bool PLAIN = false, typename Body>
static void for_chunks(cudaStream_t stream, int64_t rows, int64_t width, Body body)
{
    int64_t per_row = ceil_div(width, LANES);

    launch(run_chunks<PLAIN, Body>, ceil_div(rows * per_row, BLOCK_THREADS), BLOCK_THREADS, stream,
           rows, width, per_row, body);
}

template <typename Body>
static void for_chunks(cudaStream_t stream, int64_t rows, int64_t width, operands large, Body body)
{
    if (are_plain(large) && width % LANES == 0)
        for_chunks<true>(stream, rows, width, body);
    else
        for_chunks(stream, rows, width, body);
}

/* Runs body(index) for each of `count`, with a thread for each. */
template <typename Body> static void for_each(cudaStream_t stream, int64_t count, Body body)
{
    for_chunks(stream, count, 1, [=] __device__(chunk k) { body(k.row); });
}

/* Where each row of a box starts in an array that holds it, in elements. */
struct row_map {
    int64_t origin, sizes[MAX_DIMS - 1], strides[MAX_DIMS - 1]; /* from the innermost outward */
};

static inline row_map map_rows(const box *rows, const box *array)
{
    row_map map = {};
    int64_t stride = 1;

    for (int i = 0; i < MAX_DIMS - 1; i++)
        map.sizes[i] = 1;
    for (int d = rows->ndims - 1, i = -1; d >= 0; stride *= range_size(array->at[d--]), i++) {
        map.origin += (rows->at[d].begin - array->at[d].begin) * stride;
        if (i >= 0) {
            map.sizes[i] = range_size(rows->at[d]);
            map.strides[i] = stride;
        }
    }
    return map;
}

DEVICE int64_t row_start(const row_map &map, int64_t row)
{
    int64_t start = map.origin;

#pragma unroll
    for (int i = 0; i < MAX_DIMS - 1; i++) {
        int64_t outer = row < map.sizes[i] ? 0 : quotient(row, map.sizes[i]);

        start += (row - outer * map.sizes[i]) * map.strides[i];
        row = outer;
    }
    return start;
}

#endif
