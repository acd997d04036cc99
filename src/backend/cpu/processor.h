/* processor.h: what the back end needs that differs between x86-64 and aarch64. Any other
 * architecture has the baseline alone. */
#ifndef APT_BACKEND_CPU_PROCESSOR_H
#define APT_BACKEND_CPU_PROCESSOR_H

#include "backend/cpu/cpu.h"
#include "backend/cpu/state.h"

extern const struct isa_kernels *const kernels_by_isa[ISAS];

/* Whether our own bf16 products are the fastest that the processor has. */
bool processor_prefers_pairs(void);
/* From now on, this thread's subnormal results are zeros. Arm's operands are too. */
void processor_flush_subnormals(void);

#endif
