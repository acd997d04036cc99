/* products.c: the three products of a linear layer. */
#include "backend/cpu/isa/tile.h"
#include "backend/cpu/onednn.h"

static struct matrix matrix_of(const struct tensor *t, bool transposed)
{
    return (struct matrix){t->data, t->dtype, tensor_width(t), transposed};
}

/* c = bias + addend, for oneDNN to add to. */
static void start_sums(const struct cpu_state *state, const struct product *p)
{
    struct product empty = *p;

    empty.k = 0;
    ISA(gemm)(state, &empty);
}

static void multiply(const struct backend *backend, const struct call *c, bool transpose_a,
                     bool transpose_b)
{
    const struct cpu_state *state = backend->state;
    const struct attrs *attrs = &c->node->attrs;
    struct product p = {
        .m = tensor_rows(&c->out[0]),
        .n = tensor_width(&c->out[0]),
        .k = transpose_a ? tensor_rows(&c->in[0]) : tensor_width(&c->in[0]),
        .a = matrix_of(&c->in[0], transpose_a),
        .b = matrix_of(&c->in[1], transpose_b),
        .c = matrix_of(&c->out[0], false),
    };

    if (p.m == 0 || p.n == 0)
        return;
    if (attrs->has_bias)
        p.bias = matrix_of(&c->in[2], false);
    if (attrs->has_addend)
        p.addend = matrix_of(&c->in[2 + attrs->has_bias], false);
    if (c->accumulate)
        p.addend = p.c;

    bool adds = p.bias.data || p.addend.data;
    if (!state->onednn || !onednn_accepts(state->onednn, &p, adds)) {
        ISA(gemm)(state, &p);
        return;
    }
    if (adds && !c->accumulate)
        start_sums(state, &p);
    onednn_multiply(state->onednn, &p, adds);
}

static void linear(const struct backend *backend, const struct call *c)
{
    multiply(backend, c, false, true);
}

static void linear_input_grad(const struct backend *backend, const struct call *c)
{
    multiply(backend, c, false, false);
}

static void linear_weight_grad(const struct backend *backend, const struct call *c)
{
    multiply(backend, c, true, false);
}

void ISA(install_products)(struct backend *backend)
{
    backend->kernels[KERNEL_LINEAR] = linear;
    backend->kernels[KERNEL_LINEAR_INPUT_GRAD] = linear_input_grad;
    backend->kernels[KERNEL_LINEAR_WEIGHT_GRAD] = linear_weight_grad;
}
