/* products.c: the three products of a linear layer. */
#include "backend/cpu/isa/exact/leaves.h"
#include "backend/cpu/onednn.h"
#include "backend/epilogue.h"
#include "backend/siblings.h"

/* c = bias + addend, for oneDNN to add to. */
static void start_sums(const struct backend *backend, const struct call *c, const struct product *p)
{
    struct product empty = *p;

    empty.k = 0;
    ISA(gemm)(backend, c, &empty);
}

static bool adds_anything(const struct product *p)
{
    return p->bias.data || p->addend.data;
}

static bool goes_to_onednn(const struct cpu_state *state, const struct product *p)
{
    return state->onednn && onednn_accepts(state->onednn, p, adds_anything(p));
}

void ISA(multiply)(const struct backend *backend, const struct call *c, struct product p)
{
    const struct cpu_state *state = backend->state;

    if (p.m == 0 || p.n == 0)
        return;
    if (!goes_to_onednn(state, &p)) {
        ISA(gemm)(backend, c, &p);
        return;
    }
    if (adds_anything(&p) && p.addend.data != p.c.data)
        start_sums(backend, c, &p);
    onednn_multiply(state->onednn, &p, adds_anything(&p));
}

/* The call's product. Under train.exact it has leaves, which are kept in *leaves. */
static struct product product_in_leaves(const struct call *c, struct depth_leaves *leaves)
{
    struct product p = product_of(c);

    if (!c->node->leaves)
        return p;
    *leaves = p.a.transposed ? leaves_of_rows(c, &c->in[0])
                             : leaves_of_features(c, p.b.transposed ? 'k' : 'n', &c->in[0]);
    p.leaves = leaves;
    return p;
}

static void multiply(const struct backend *backend, const struct call *c)
{
    struct depth_leaves leaves;

    ISA(multiply)(backend, c, product_in_leaves(c, &leaves));
}

static void multiply_with_epilogue(const struct backend *backend, const struct call *c)
{
    struct depth_leaves leaves;
    struct unfused u;

    unfuse(c, &u);

    struct product p = product_in_leaves(&u.product, &leaves);
    struct epilogue epilogue = {.call = &u.follower,
                                .on_c = ISA(activation_span)(u.follower_node.op),
                                .beside_c = {c->in[EPILOGUE_GATE].data, c->in[EPILOGUE_UP].data,
                                             c->out[1].data, c->out[2].data}};
    if (p.m == 0 || p.n == 0 || goes_to_onednn(backend->state, &p)) {
        run_unfused(backend, c);
        return;
    }
    p.epilogue = &epilogue;
    ISA(gemm)(backend, c, &p);
}

/* Beside oneDNN, the bias gradient's own kernel needs three rows of all the siblings' dy. */
static struct workspace_size with_bias_grad_workspace(const struct call *c)
{
    int64_t width = 0;

    for (int i = 0; i < MOST_STACKED; i++)
        width += c->in[i].shape ? tensor_width(&c->in[i]) : 0;
    return (struct workspace_size){.per_thread = MAX(ISA(gemm_workspace)(c).per_thread,
                                                     floats_per_thread(3 * width).per_thread)};
}

static struct workspace_size with_weights_workspace(const struct call *c)
{
    return (struct workspace_size){.bytes = siblings_weights_workspace(c).bytes,
                                   .per_thread = ISA(gemm_workspace)(c).per_thread};
}

const struct kernel ISA(products)[] = {
    {.op = &op_linear, .run = multiply, .workspace = ISA(gemm_workspace)},
    {.op = &op_linear_input_grad, .run = multiply, .workspace = ISA(gemm_workspace)},
    {.op = &op_linear_weight_grad, .run = multiply, .workspace = ISA(gemm_workspace)},
    {.op = &op_linear_activation, .run = multiply_with_epilogue, .workspace = ISA(gemm_workspace)},
    {.op = &op_linear_activation_grad,
     .run = multiply_with_epilogue,
     .workspace = ISA(gemm_workspace)},
    {.op = &op_linear_parameter_grads,
     .run = multiply_with_epilogue,
     .workspace = with_bias_grad_workspace},
    {.op = &op_linears, .run = siblings_run, .workspace = ISA(gemm_workspace)},
    {.op = &op_linears_input_grad, .run = siblings_run, .workspace = with_weights_workspace},
    {.op = &op_linears_weight_grad, .run = siblings_run, .workspace = with_bias_grad_workspace},
    {0},
};
