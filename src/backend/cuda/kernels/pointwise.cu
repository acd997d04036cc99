/* pointwise.cu: kernels whose every output depends on a few elements of their inputs. */
#include "backend/cuda/kernels/activations.cuh"
#include "backend/cuda/kernels/dropout.cuh"
#include "ops/general/parameter.h"
#include "ops/general/reshape.h"
#include "ops/linear.h"
#include "ops/plumbing.h"
#include "ops/pointwise/dropout.h"
#include "ops/pointwise/elementwise.h"
#include "ops/pointwise/softcap.h"

/* out = f(a, b), with the tensors taken as flat. */
template <typename Function>
static void map(const backend *backend, const call *c, const tensor *second, Function f)
{
    matrix out = repeated_row(&c->out[0]), as = repeated_row(&c->in[0]);
    matrix bs = second ? repeated_row(second) : matrix{};

    for_chunks(state_of(backend)->stream, 1, tensor_count(&c->out[0]), {out, as, bs},
               [=] __device__(chunk k) {
                   floats a = load(as, k), b = load(bs, k);

                   EACH_LANE (i)
                       a.at[i] = f(a.at[i], b.at[i]);
                   store(out, k, a);
               });
}

void cuda_add_matrices(cudaStream_t stream, int64_t rows, int64_t width, matrix out, matrix a,
                       matrix b, matrix bias)
{
    bias.stride = 0;
    for_chunks(stream, rows, width, {out, a, b, bias},
               [=] __device__(chunk k) { store(out, k, load(a, k) + load(bias, k) + load(b, k)); });
}

static void add_flat(const backend *backend, const call *c, const tensor *second)
{
    cuda_add_matrices(state_of(backend)->stream, 1, tensor_count(&c->out[0]),
                      repeated_row(&c->out[0]), repeated_row(&c->in[0]),
                      second ? repeated_row(second) : matrix{}, matrix{});
}

CUDA_KERNEL(copy)
{
    add_flat(backend, c, c->accumulate ? &c->out[0] : nullptr);
}

CUDA_KERNEL(add)
{
    add_flat(backend, c, &c->in[1]);
}

CUDA_KERNEL(bias)
{
    cuda_add_matrices(state_of(backend)->stream, tensor_rows(&c->in[0]), tensor_width(&c->in[0]),
                      matrix_of(&c->out[0]), matrix_of(&c->in[0]), matrix{}, matrix_of(&c->in[1]));
}

CUDA_KERNEL(seed)
{
    matrix out = repeated_row(&c->out[0]);
    float scale = (float)c->batch->loss_scale;

    for_each(state_of(backend)->stream, 1, [=] __device__(int64_t) { set(out, 0, 0, scale); });
}

CUDA_KERNEL(mul)
{
    map(backend, c, &c->in[1], [] __device__(float a, float b) { return a * b; });
}

CUDA_KERNEL(scale)
{
    float factor = (float)SETTINGS(c->node, scale)->by;

    map(backend, c, nullptr, [=] __device__(float a, float) { return a * factor; });
}

template <activation FUNCTION> CUDA_KERNEL(gate)
{
    matrix gates = matrix_of(&c->in[0]), ups = matrix_of(&c->in[1]), ys = matrix_of(&c->out[0]);

    for_chunks(state_of(backend)->stream, tensor_rows(&c->out[0]), tensor_width(&c->out[0]),
               {gates, ups, ys}, [=] __device__(chunk k) {
                   floats gate = load(gates, k), up = load(ups, k);

                   store(ys, k, evaluate<FUNCTION>(gate).y * up);
               });
}

template <activation FUNCTION> CUDA_KERNEL(gated_grad)
{
    matrix gates = matrix_of(&c->in[0]), ups = matrix_of(&c->in[1]), dys = matrix_of(&c->in[2]);
    matrix dgates = matrix_of(&c->out[0]), dups = matrix_of(&c->out[1]), ys = matrix_of(&c->out[2]);

    for_chunks(state_of(backend)->stream, tensor_rows(&c->out[0]), tensor_width(&c->out[0]),
               {gates, ups, dys, dgates, dups, ys}, [=] __device__(chunk k) {
                   floats gate = load(gates, k), up = load(ups, k), dy = load(dys, k);
                   points active = evaluate<FUNCTION>(gate);

                   store(dgates, k, active.slope * dy * up);
                   store(dups, k, active.y * dy);
                   store(ys, k, active.y * up);
               });
}

template <activation FUNCTION> CUDA_KERNEL(activate)
{
    if (c->node->op == &op_activation)
        map(backend, c, nullptr, [] __device__(float x, float) { return evaluate<FUNCTION>(x).y; });
    else if (c->node->op == &op_gated)
        gate<FUNCTION>(backend, c);
    else if (c->node->op == &op_gated_grad)
        gated_grad<FUNCTION>(backend, c);
    else
        map(backend, c, &c->in[1],
            [] __device__(float x, float dy) { return evaluate<FUNCTION>(x).slope * dy; });
}

CUDA_KERNEL(any_activation)
{
    switch (SETTINGS(c->node, activation)->function) {
    case ACTIVATION_RELU:
        return activate<ACTIVATION_RELU>(backend, c);
    case ACTIVATION_SILU:
        return activate<ACTIVATION_SILU>(backend, c);
    case ACTIVATION_TANH:
        return activate<ACTIVATION_TANH>(backend, c);
    case ACTIVATION_GELU:
        return activate<ACTIVATION_GELU>(backend, c);
    case ACTIVATION_GELU_TANH:
        return activate<ACTIVATION_GELU_TANH>(backend, c);
    case ACTIVATION_SIGMOID:
        return activate<ACTIVATION_SIGMOID>(backend, c);
    case ACTIVATION_SOFTPLUS:
        return activate<ACTIVATION_SOFTPLUS>(backend, c);
    case ACTIVATION_EXP:
        return activate<ACTIVATION_EXP>(backend, c);
    case ACTIVATION_LOG:
        return activate<ACTIVATION_LOG>(backend, c);
    case ACTIVATION_ABS:
        return activate<ACTIVATION_ABS>(backend, c);
    }
}

CUDA_KERNEL(softcap)
{
    float cap = (float)SETTINGS(c->node, softcap)->cap;

    map(backend, c, nullptr, [=] __device__(float x, float) { return cap * tanhf(x / cap); });
}

CUDA_KERNEL(softcap_grad)
{
    float cap = (float)SETTINGS(c->node, softcap)->cap;

    map(backend, c, &c->in[1], [=] __device__(float x, float dy) {
        return evaluate<ACTIVATION_TANH>(x / cap).slope * dy;
    });
}

CUDA_KERNEL(dropout)
{
    const tensor *t = &c->in[0];
    box whole = box_whole(t->box.ndims, t->shape->dim);
    row_map rows = map_rows(&t->box, &whole);
    matrix x = matrix_of(t), y = matrix_of(&c->out[0]);
    const int32_t *origins = (const int32_t *)c->in[1].data;
    int64_t width = shape_width(t->shape), first_column = tensor_first_column(t);
    mask m = mask_of(c, dropout_rate(c, SETTINGS(c->node, dropout)->p));

    rows.origin += c->first_sample * shape_count(t->shape);
    for_chunks(state_of(backend)->stream, tensor_rows(t), tensor_width(t), [=] __device__(chunk k) {
        int64_t first = origins ? origins[k.row] * width + first_column : row_start(rows, k.row);

        store(y, k, load(x, k) * mask_factors(m, first + k.column));
    });
}

void cuda_fill_noise(cudaStream_t stream, const tensor *t, uint64_t seed)
{
    matrix out = matrix_of(t);
    int64_t width = tensor_width(t);

    for_chunks(stream, tensor_rows(t), width, [=] __device__(chunk k) {
        uint32_t words[LANES];
        floats x;

        draw_words({seed, 0}, k.row * width + k.column, words);
        EACH_LANE (i)
            x.at[i] = (float)(words[i] >> 8) * 0x1p-23F - 1;
        store(out, k, x);
    });
}

const struct kernel cuda_pointwise[] = {
    {.op = &op_cast, .run = copy},
    {.op = &op_accumulate, .run = copy},
    {.op = &op_parameter, .run = copy},
    {.op = &op_reshape, .run = copy},
    {.op = &op_seed, .run = seed},
    {.op = &op_add, .run = add},
    {.op = &op_mul, .run = mul},
    {.op = &op_scale, .run = scale},
    {.op = &op_bias, .run = bias},
    {.op = &op_activation, .run = any_activation},
    {.op = &op_activation_grad, .run = any_activation},
    {.op = &op_gated, .run = any_activation},
    {.op = &op_gated_grad, .run = any_activation},
    {.op = &op_softcap, .run = softcap},
    {.op = &op_softcap_grad, .run = softcap_grad},
    {.op = &op_dropout, .run = dropout},
    {},
};
