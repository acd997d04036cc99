/* cpu.c: picks the instruction set, and falls back on the reference kernels. */
#include "backend/cpu/cpu.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "backend/cpu/onednn.h"
#include "backend/cpu/processor.h"
#include "backend/ref/ref.h"

const char *cpu_isa_name(enum isa isa)
{
    return kernels_by_isa[isa]->name;
}

int cpu_isa_peak_fmas(enum isa isa)
{
    return kernels_by_isa[isa]->peak_fmas;
}

int cpu_default_options(int threads, struct cpu_options *options, struct error *err)
{
    const char *isa = getenv("APT_TRAIN_ISA"), *gemm = getenv("APT_TRAIN_GEMM");
    enum isa best = cpu_best_isa();

    *options = (struct cpu_options){.threads = threads,
                                    .isa = best,
                                    .bf16_pairs = processor_prefers_pairs(),
                                    .amx = !gemm,
                                    .onednn_bf16 = !gemm,
                                    .onednn_always = gemm && strcasecmp(gemm, "onednn") == 0};
    if (options->onednn_always && !onednn_is_linked())
        return FAIL(err, IN_FILE("APT_TRAIN_GEMM"), "this build has no oneDNN; unset it");
    if (gemm && strcasecmp(gemm, "fma") == 0)
        cpu_keep_to_fmas(options);
    else if (gemm && !options->onednn_always)
        return FAIL(err, IN_FILE("APT_TRAIN_GEMM"), "the choices are fma and onednn; or unset it");
    if (!isa)
        return 0;
    for (options->isa = ISA_BASELINE; options->isa <= best; options->isa++)
        if (strcasecmp(isa, cpu_isa_name(options->isa)) == 0)
            return 0;
    return FAIL(err, IN_FILE("APT_TRAIN_ISA"),
                "this processor cannot run \"%s\"; the choices are baseline, avx2, avx512 and "
                "neon, and its best is %s",
                isa, cpu_isa_name(best));
}

enum multiplier cpu_multiplier(struct cpu_options options)
{
    if (options.amx && cpu_has_amx(options.isa))
        return MULTIPLIER_AMX;
    if (options.bf16_pairs && cpu_has_bf16_pairs(options.isa))
        return MULTIPLIER_PAIRS;
    /* oneDNN would not keep to a lesser instruction set. */
    if (options.onednn_bf16 && options.isa == cpu_best_isa() && onednn_has_bf16())
        return MULTIPLIER_ONEDNN;
    return MULTIPLIER_FMA;
}

void cpu_keep_to_fmas(struct cpu_options *options)
{
    options->amx = options->bf16_pairs = options->onednn_bf16 = false;
}

int cpu_check_exact(struct cpu_options options, struct loc asked_at, struct error *err)
{
    if (options.onednn_always)
        return FAIL(err, asked_at,
                    "train.exact cannot use oneDNN's products; unset APT_TRAIN_GEMM");
    if (options.isa == ISA_BASELINE)
        return FAIL(err, asked_at, "train.exact needs AVX2, AVX-512 or NEON, and %s",
                    cpu_best_isa() == ISA_BASELINE
                        ? "this processor has only the baseline instruction set"
                        : "APT_TRAIN_ISA asks for the baseline; unset it");
    return 0;
}

/* Softmax makes subnormal numbers, on which some processors are a hundred times slower. */
static void flush_subnormals(int threads)
{
#pragma omp parallel num_threads(threads)
    processor_flush_subnormals();
}

/* The C library may not know it, and then gives 0. */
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
    return kernel_of(kernels_by_isa[ISA_BASELINE], op);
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
    const struct isa_kernels *isa = kernels_by_isa[options.isa];
    struct cpu_state *state = NEW(arena, struct cpu_state);
    struct backend backend = backend_reference(); /* what the instruction set does not replace */
    enum multiplier multiplier = graph->is_exact ? MULTIPLIER_FMA : cpu_multiplier(options);
    bool uses_bf16 = false;

    state->isa = isa;
    state->is_exact = graph->is_exact;
    state->bf16_pairs = multiplier == MULTIPLIER_PAIRS;
    state->uses_amx = multiplier == MULTIPLIER_AMX;
    state->cache_bytes = second_level_cache_bytes();
    EACH (node, graph->nodes)
        uses_bf16 |= node->operand_type == DTYPE_BF16 && !graph->is_exact;

    bool multiplies_bf16 =
        uses_bf16 && (multiplier != MULTIPLIER_FMA || (options.onednn_always && onednn_has_bf16()));
    if (options.onednn_always || (uses_bf16 && multiplier == MULTIPLIER_ONEDNN))
        state->onednn = onednn_open(options.threads, options.onednn_always);
    flush_subnormals(options.threads);
    isa->install_updates(&backend);
    backend.threads = options.threads;
    backend.kernel = find;
    backend.state = state;
    backend.close = close_backend;
    backend.description =
        arena_printf(arena, "cpu, %s, %d thread%s, %s %s products%s", isa->name, options.threads,
                     options.threads > 1 ? "s" : "",
                     state->onednn     ? "oneDNN's"
                     : state->is_exact ? "exact"
                                       : "built-in",
                     multiplies_bf16 ? "bf16" : "fp32", state->uses_amx ? " with AMX" : "");
    return backend;
}
