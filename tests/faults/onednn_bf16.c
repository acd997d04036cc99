/* onednn_bf16.c: under EMULATE_BF16, oneDNN is said to have bf16 instructions, as on Cooper Lake.
 * It then multiplies bf16 numbers with plain AVX-512. */
#include <oneapi/dnnl/dnnl.h>
#include <stdbool.h>
#include <stdlib.h>

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's names */
dnnl_cpu_isa_t __real_dnnl_get_effective_cpu_isa(void), __wrap_dnnl_get_effective_cpu_isa(void);

dnnl_cpu_isa_t __wrap_dnnl_get_effective_cpu_isa(void)
{
    dnnl_cpu_isa_t isa = __real_dnnl_get_effective_cpu_isa();
    bool has_avx512 = (isa & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core;

    return has_avx512 && getenv("EMULATE_BF16") ? dnnl_cpu_isa_avx512_core_bf16 : isa;
}
