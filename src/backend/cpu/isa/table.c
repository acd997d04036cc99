/* table.c: one instruction set's kernels. */
#include "backend/cpu/isa/isa.h"

static const struct kernel *const tables[] = {
    ISA(products),   ISA(pointwise), ISA(norms),      ISA(attention),
    ISA(tables),     ISA(losses),    ISA(head),       ISA(updates),
    ISA(muon),       ISA(formulas),  ISA(softmax),    ISA(matmul),
    ISA(conv2d),     ISA(max_pool),  ISA(dequantize), ISA(causal_conv),
    ISA(delta_rule), ISA(routing),   ISA(experts),    ISA(dispatch),
    ISA(rounding),   NULL,
};

const struct isa_kernels ISA(kernels) = {
    .name = ISA_NAME,
    .peak_fmas = PEAK_FMAS,
    .tables = tables,
    .install_updates = ISA(install_updates),
};
