/* cpu.h: the back end that users get: threaded kernels, built once for each instruction set. */
#ifndef APT_BACKEND_CPU_CPU_H
#define APT_BACKEND_CPU_CPU_H

#include "backend/backend.h"

/* This architecture's, from the least to the best. */
enum isa {
    ISA_BASELINE,
#if defined __x86_64__
    ISA_AVX2,
    ISA_AVX512,
#elif defined __aarch64__
    ISA_NEON,
#endif
    ISAS
};

/* What multiplies bf16 matrices, and with AMX all others too. Each rounds in its own way. */
enum multiplier { MULTIPLIER_FMA, MULTIPLIER_PAIRS, MULTIPLIER_AMX, MULTIPLIER_ONEDNN };

struct cpu_options {
    int threads;
    enum isa isa;
    bool bf16_pairs;    /* our own bf16 products and attention use AVX-512 BF16, if it is there */
    bool amx;           /* large products use AMX, if it is there */
    bool onednn_bf16;   /* without those two, bf16 products go to oneDNN if it is faster */
    bool onednn_always; /* products go to oneDNN even where the built-in ones are the default */
};

/* The best that this processor runs; it runs the lesser ones too. */
enum isa cpu_best_isa(void);
bool cpu_has_bf16_pairs(enum isa isa);
/* Also asks Linux for its registers, which a process may not use before. */
bool cpu_has_amx(enum isa isa);
const char *cpu_isa_name(enum isa isa);
int cpu_isa_peak_fmas(enum isa isa); /* of floats, in a cycle of a core */
/* The defaults, as APT_TRAIN_ISA and APT_TRAIN_GEMM change them. */
int cpu_default_options(int threads, struct cpu_options *options, struct error *err);
enum multiplier cpu_multiplier(struct cpu_options options);
void cpu_keep_to_fmas(struct cpu_options *options);

/* Fails if the kernels that those choose cannot keep train.exact's promise. */
int cpu_check_exact(struct cpu_options options, struct loc asked_at, struct error *err);

/* For its workspace, which is the same on every instruction set. */
struct kernel cpu_planned_kernel(const struct op *op);

/* backend->close releases what the arena does not. */
struct backend backend_cpu(struct arena *arena, const struct graph *graph,
                           struct cpu_options options);

#endif
