/* products.c: the three products of a linear layer. */
#include "backend/cpu/isa/tile.h"
#include "backend/cpu/onednn.h"
#include "ops/linear.h"

/* c = bias + addend, for oneDNN to add to. */
static void start_sums(const struct backend *backend, const struct call *c, const struct product *p)
{
    struct product empty = *p;

    empty.k = 0;
    ISA(gemm)(backend, c, &empty);
}

void ISA(multiply)(const struct backend *backend, const struct call *c, struct product p)
{
    const struct cpu_state *state = backend->state;

    if (p.m == 0 || p.n == 0)
        return;

    bool adds = p.bias.data || p.addend.data;
    if (!state->onednn || !onednn_accepts(state->onednn, &p, adds)) {
        ISA(gemm)(backend, c, &p);
        return;
    }
    if (adds && p.addend.data != p.c.data)
        start_sums(backend, c, &p);
    onednn_multiply(state->onednn, &p, adds);
}

static void multiply(const struct backend *backend, const struct call *c)
{
    ISA(multiply)(backend, c, product_of(c));
}

const struct kernel ISA(products)[] = {
    {.op = &op_linear, .run = multiply, .workspace = ISA(gemm_workspace)},
    {.op = &op_linear_input_grad, .run = multiply, .workspace = ISA(gemm_workspace)},
    {.op = &op_linear_weight_grad, .run = multiply, .workspace = ISA(gemm_workspace)},
    {0},
};
