/* processor.c: processor.h, and cpu.h's questions about the processor, for each architecture. */
#include "backend/cpu/processor.h"

#if defined __x86_64__

#include <xmmintrin.h>

extern const struct isa_kernels kernels_baseline, kernels_avx2, kernels_avx512;
const struct isa_kernels *const kernels_by_isa[ISAS] = {&kernels_baseline, &kernels_avx2,
                                                        &kernels_avx512};

enum isa cpu_best_isa(void)
{
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return ISA_AVX512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return ISA_AVX2;
    return ISA_BASELINE;
}

bool cpu_has_bf16_pairs(enum isa isa)
{
    return isa == ISA_AVX512 && __builtin_cpu_supports("avx512bf16");
}

/* AMD's cores multiply pairs as often as floats. Intel's put their bf16 rate into AMX. */
bool processor_prefers_pairs(void)
{
    return __builtin_cpu_is("amd");
}

void processor_flush_subnormals(void)
{
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
}

#else

bool cpu_has_bf16_pairs(enum isa isa)
{
    (void)isa;
    return false;
}

bool processor_prefers_pairs(void)
{
    return false;
}

#if defined __aarch64__

extern const struct isa_kernels kernels_baseline, kernels_neon;
const struct isa_kernels *const kernels_by_isa[ISAS] = {&kernels_baseline, &kernels_neon};

enum isa cpu_best_isa(void)
{
    return ISA_NEON; /* Linux's ABI requires it */
}

void processor_flush_subnormals(void)
{
    enum { FLUSH_TO_ZERO = 1 << 24 };
    uint64_t control;

    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | FLUSH_TO_ZERO));
}

#else

extern const struct isa_kernels kernels_baseline;
const struct isa_kernels *const kernels_by_isa[ISAS] = {&kernels_baseline};

enum isa cpu_best_isa(void)
{
    return ISA_BASELINE;
}

void processor_flush_subnormals(void)
{
}

#endif
#endif

#if defined HAVE_AMX

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

bool cpu_has_amx(enum isa isa)
{
    enum { FEATURES = 7, AMX_BF16 = 1 << 22, REQUEST_REGISTERS = 0x1023, TILE_DATA = 18 };
    unsigned a = 0, b = 0, c = 0, d = 0;

    return isa == ISA_AVX512 && __get_cpuid_count(FEATURES, 0, &a, &b, &c, &d) && d & AMX_BF16 &&
           syscall(SYS_arch_prctl, REQUEST_REGISTERS, TILE_DATA) == 0;
}

#else

bool cpu_has_amx(enum isa isa)
{
    (void)isa;
    return false;
}

#endif
