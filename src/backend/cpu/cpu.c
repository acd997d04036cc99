/* cpu.c: picks the instruction set, and falls back on the reference kernels. */
#include "backend/cpu/cpu.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "backend/cpu/onednn.h"
#include "backend/ref/ref.h"

static const struct isa_kernels *const isas[ISAS] = {
    &kernels_baseline,
#ifdef __x86_64__
    &kernels_avx2,
    &kernels_avx512,
#endif
};

enum isa cpu_best_isa(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return ISA_AVX512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return ISA_AVX2;
#endif
    return ISA_BASELINE;
}

bool cpu_has_bf16_pairs(void)
{
#ifdef __x86_64__
    return cpu_best_isa() == ISA_AVX512 && __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

/* AMD's cores multiply pairs as often as floats. Intel's put their bf16 rate into AMX, which oneDNN
 * uses. */
static bool pairs_are_fast(void)
{
#ifdef __x86_64__
    return cpu_has_bf16_pairs() && __builtin_cpu_is("amd");
#else
    return false;
#endif
}

const char *cpu_isa_name(enum isa isa)
{
    return isas[isa]->name;
}

int cpu_isa_lanes(enum isa isa)
{
    return isas[isa]->lanes;
}

int cpu_default_options(int threads, struct cpu_options *options, struct error *err)
{
    const char *isa = getenv("APT_TRAIN_ISA"), *gemm = getenv("APT_TRAIN_GEMM");
    enum isa best = cpu_best_isa();

    *options = (struct cpu_options){.threads = threads,
                                    .isa = best,
                                    .bf16_pairs = pairs_are_fast(),
                                    .onednn_always = gemm != NULL};
    if (gemm && (strcasecmp(gemm, "onednn") != 0 || !onednn_is_linked()))
        return FAIL(err, IN_FILE("APT_TRAIN_GEMM"), "%s; unset it",
                    onednn_is_linked() ? "the only choice is onednn" : "this build has no oneDNN");
    if (!isa)
        return 0;
    for (options->isa = ISA_BASELINE; options->isa <= best; options->isa++)
        if (strcasecmp(isa, isas[options->isa]->name) == 0)
            return 0;
    return FAIL(err, IN_FILE("APT_TRAIN_ISA"),
                "this processor cannot run \"%s\"; the choices are baseline, avx2 and avx512, and "
                "its best is %s",
                isa, isas[best]->name);
}

int cpu_check_exact(struct cpu_options options, struct loc asked_at, struct error *err)
{
    if (options.onednn_always)
        return FAIL(err, asked_at,
                    "train.exact cannot use oneDNN's products; unset APT_TRAIN_GEMM");
    if (options.isa == ISA_BASELINE)
        return FAIL(err, asked_at, "train.exact needs AVX2 or AVX-512, and %s",
                    cpu_best_isa() == ISA_BASELINE
                        ? "this processor has only the baseline instruction set"
                        : "APT_TRAIN_ISA asks for the baseline; unset it");
    return 0;
}

/* Softmax makes subnormal numbers, on which some processors are a hundred times slower. */
static void flush_subnormals(int threads)
{
#pragma omp parallel num_threads(threads)
    {
#ifdef __x86_64__
        _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
    }
}

/* The C library does not know it on most Arm processors, which have at least this much. */
static int64_t second_level_cache_bytes(void)
{
    int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);

    return bytes > 0 ? bytes : MIB / 2;
}

static struct kernel kernel_of(const struct isa_kernels *isa, const struct op *op)
{
    struct kernel kernel = kernel_find(isa->tables, op);

    return kernel.run ? kernel : reference_kernel(op);
}

struct kernel cpu_planned_kernel(const struct op *op)
{
    return kernel_of(&kernels_baseline, op);
}

static struct kernel find(const struct backend *backend, const struct op *op)
{
    const struct cpu_state *state = backend->state;

    return kernel_of(state->isa, op);
}

static void close_backend(struct backend *backend)
{
    struct cpu_state *state = backend->state;

    onednn_close(state->onednn);
    state->onednn = NULL;
}

struct backend backend_cpu(struct arena *arena, const struct graph *graph,
                           struct cpu_options options)
{
    const struct isa_kernels *isa = isas[options.isa];
    struct cpu_state *state = NEW(arena, struct cpu_state);
    struct backend backend = backend_reference(); /* what the instruction set does not replace */
    bool uses_bf16 = false;

    state->isa = isa;
    state->is_exact = graph->is_exact;
    state->bf16_pairs = options.bf16_pairs && options.isa == ISA_AVX512 && !graph->is_exact;
    state->cache_bytes = second_level_cache_bytes();
    EACH (node, graph->nodes)
        uses_bf16 |= node->operand_type == DTYPE_BF16 && !graph->is_exact;

    bool onednn_bf16 =
        uses_bf16 && onednn_has_bf16() && (options.onednn_always || !state->bf16_pairs);
    if (options.onednn_always || onednn_bf16)
        state->onednn = onednn_open(options.threads, options.onednn_always);
    flush_subnormals(options.threads);
    isa->install_updates(&backend);
    backend.threads = options.threads;
    backend.kernel = find;
    backend.state = state;
    backend.close = close_backend;
    backend.description =
        arena_printf(arena, "cpu, %s, %d thread%s, %s %s products", isa->name, options.threads,
                     options.threads > 1 ? "s" : "",
                     state->onednn     ? "oneDNN's"
                     : state->is_exact ? "exact"
                                       : "built-in",
                     onednn_bf16 || (uses_bf16 && state->bf16_pairs) ? "bf16" : "fp32");
    return backend;
}
