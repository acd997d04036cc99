/* table.c: one instruction set's kernels, and the workspace that they need. */
#include "backend/cpu/isa/isa.h"

static void install(struct backend *backend)
{
    ISA(install_products)(backend);
    ISA(install_attention)(backend);
    ISA(install_pointwise)(backend);
    ISA(install_tables)(backend);
    ISA(install_norms)(backend);
    ISA(install_losses)(backend);
    ISA(install_updates)(backend);
}

static int64_t workspace_floats(const struct node *node)
{
    enum { SPARE_ROWS = 6 };

    switch (node->op->kernel) {
    case KERNEL_LINEAR:
    case KERNEL_LINEAR_INPUT_GRAD:
    case KERNEL_LINEAR_WEIGHT_GRAD:
        return ISA(gemm_workspace)();
    case KERNEL_ATTENTION:
    case KERNEL_ATTENTION_GRAD:
        return ISA(attention_workspace)(node);
    case KERNEL_BIAS_GRAD:
    case KERNEL_NORM:
    case KERNEL_NORM_INPUT_GRAD:
    case KERNEL_NORM_WEIGHT_GRAD:
    case KERNEL_ROPE:
        return SPARE_ROWS * shape_width(&node->in[0]->shape);
    default:
        return 0;
    }
}

const struct isa_kernels ISA(kernels) = {ISA_NAME, install, workspace_floats};
