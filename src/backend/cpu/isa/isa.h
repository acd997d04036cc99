/* isa.h: shared by the files in this folder, which are compiled once for each instruction set.
 * They are plain C that the compiler vectorises; only the products use vector types. For
 * train.exact, all but the baseline must round alike: so FMAs are written out, sums within a row go
 * by lanes.h, and nothing calls the C library's exp or log. */
#ifndef APT_BACKEND_CPU_ISA_ISA_H
#define APT_BACKEND_CPU_ISA_ISA_H

#include <omp.h>

#include "backend/cpu/state.h"

#if defined BUILD_AVX512
#define ISA_NAME "avx512"
#define ISA(symbol) symbol##_avx512
enum { LANES = 16, FMA_PIPES = 2, TILE_VECTORS = 4 };
#elif defined BUILD_AVX2
#define ISA_NAME "avx2"
#define ISA(symbol) symbol##_avx2
enum { LANES = 8, FMA_PIPES = 2, TILE_VECTORS = 2 };
#elif defined BUILD_NEON
#define ISA_NAME "neon"
#define ISA(symbol) symbol##_neon
/* Neoverse V's four pipes take four cycles each, so a tile needs over 16 sums. It has 24, in 32
 * registers. */
enum { LANES = 4, FMA_PIPES = 4, TILE_VECTORS = 4 };
#else
#define ISA_NAME "baseline"
#define ISA(symbol) symbol##_baseline
enum { LANES = 4, FMA_PIPES = 2, TILE_VECTORS = 2 };
#endif

enum { PEAK_FMAS = FMA_PIPES * LANES }; /* in a cycle */

#define INLINE static inline __attribute__((always_inline))

enum {
    CHUNK = 1024,              /* floats that a kernel handles at a time, on its stack */
    LEAST_PARALLEL_WORK = 8192 /* elements; less is done before a second thread would wake */
};

/* A workspace is planned once for all instruction sets, so its size goes by this and not LANES. */
enum { MOST_LANES = 16 };

extern const struct kernel ISA(products)[], ISA(attention)[], ISA(pointwise)[], ISA(tables)[],
    ISA(norms)[], ISA(losses)[], ISA(head)[], ISA(updates)[], ISA(muon)[], ISA(formulas)[],
    ISA(softmax)[], ISA(matmul)[], ISA(conv2d)[], ISA(max_pool)[], ISA(dequantize)[],
    ISA(causal_conv)[], ISA(delta_rule)[], ISA(routing)[], ISA(experts)[], ISA(dispatch)[],
    ISA(rounding)[];
void ISA(install_updates)(struct backend *backend);

/* Does a pointwise call's work on `count` elements from `at` on; at most CHUNK. */
typedef void span_fn(const struct call *call, int64_t at, int64_t count);
span_fn *ISA(activation_span)(const struct op *op); /* NULL unless activation.h has it */

enum { MOST_BESIDE_C = 4 };

/* A call that gemm makes as it goes, on what it has in the cache. */
struct epilogue {
    const struct call *call;
    span_fn *on_c; /* for each finished span; if NULL, the call sums the rows of a transposed a */
    void *beside_c[MOST_BESIDE_C]; /* what on_c also touches, laid out as c is; or NULL */
};

/* On oneDNN, if that is open and takes it, and else by gemm. It may be empty. */
void ISA(multiply)(const struct backend *backend, const struct call *call, struct product product);
/* Threaded, in the call's workspace. c is neither empty nor transposed. */
void ISA(gemm)(const struct backend *backend, const struct call *call,
               const struct product *product);
struct workspace_size ISA(gemm_workspace)(const struct call *call);

void ISA(widen)(const void *from, enum dtype dtype, int64_t count, float *to);
void ISA(narrow)(const float *from, int64_t count, enum dtype dtype, void *to);
/* What dropout multiplies elements first to first + count - 1 by; count is at most CHUNK. */
void ISA(dropout_factors)(struct random_stream stream, double p, int64_t first, int64_t count,
                          float *factors);

/* a b + c, rounded once if the instruction set can. */
INLINE float fused(float a, float b, float c)
{
#if defined __FMA__ || defined BUILD_NEON
    return __builtin_fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

INLINE int threads_for(const struct backend *backend, int64_t work)
{
    return work < LEAST_PARALLEL_WORK ? 1 : backend->threads;
}

INLINE struct workspace_size floats_per_thread(int64_t count)
{
    return (struct workspace_size){.per_thread = count * (int64_t)sizeof(float)};
}

INLINE float *workspace_of(const struct call *call, int thread)
{
    return (float *)(call->thread_workspaces + thread * call->thread_pitch);
}

INLINE float *own_workspace(const struct call *call)
{
    return workspace_of(call, omp_get_thread_num());
}

INLINE struct range own_share(int64_t total)
{
    return even_piece(total, omp_get_num_threads(), omp_get_thread_num());
}

INLINE void *element_at(const void *data, enum dtype dtype, int64_t index)
{
    return (char *)data + index * dtype_size(dtype);
}

/* Kernels work on floats. These three give the tensor's own memory if it is fp32, and otherwise
 * go through `spare`. */
INLINE const float *read_floats(const struct tensor *t, int64_t at, int64_t count, float *spare)
{
    if (t->dtype == DTYPE_F32)
        return (const float *)t->data + at;
    ISA(widen)(element_at(t->data, t->dtype, at), t->dtype, count, spare);
    return spare;
}

INLINE float *begin_write(const struct tensor *t, int64_t at, float *spare)
{
    return t->dtype == DTYPE_F32 ? (float *)t->data + at : spare;
}

INLINE void end_write(const struct tensor *t, int64_t at, int64_t count, const float *written)
{
    if (t->dtype != DTYPE_F32)
        ISA(narrow)(written, count, t->dtype, element_at(t->data, t->dtype, at));
}

/* Asks for elements that lie where the processor's own prefetcher would not look. They need not
 * exist. */
INLINE void prefetch(const void *data, enum dtype dtype, int64_t at, int64_t count)
{
    const char *first = element_at(data, dtype, at);

    for (int64_t byte = 0; byte < count * dtype_size(dtype); byte += CACHE_LINE)
        __builtin_prefetch(first + byte);
}

INLINE void add_floats(float *sums, const float *x, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        sums[i] += x[i];
}

INLINE void zero_floats(float *x, int64_t count)
{
    memset(x, 0, (size_t)count * sizeof *x);
}

#endif
