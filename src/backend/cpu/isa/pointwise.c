/* pointwise.c: kernels whose every output depends on the same element of one or two inputs. */
#include <Random123/philox.h>

#include "backend/cpu/isa/exact/sums.h"
#include "backend/cpu/isa/functions.h"
#include "ops/general/parameter.h"
#include "ops/general/reshape.h"
#include "ops/plumbing.h"
#include "ops/pointwise/activation.h"
#include "ops/pointwise/dropout.h"
#include "ops/pointwise/elementwise.h"
#include "ops/pointwise/softcap.h"
#include "ops/positions/rope.h"

/* y = f(a, b) over one chunk. For an op with one input, b is a. A formula may use a factor. */
typedef void chunk_fn(float factor, const float *a, const float *b, float *y, int64_t count);

static void map_span(const struct call *c, const struct tensor *second, chunk_fn *function,
                     double factor, int64_t at, int64_t count)
{
    float spare[3][CHUNK];
    const float *a = read_floats(&c->in[0], at, count, spare[0]);
    const float *b = second ? read_floats(second, at, count, spare[1]) : a;
    float *y = begin_write(&c->out[0], at, spare[2]);

    function((float)factor, a, b, y, count);
    end_write(&c->out[0], at, count, y);
}

static void map(const struct backend *backend, const struct call *c, const struct tensor *second,
                chunk_fn *function, double factor)
{
    int64_t total = tensor_count(&c->out[0]);

#pragma omp parallel for num_threads(threads_for(backend, total)) schedule(static)
    for (int64_t at = 0; at < total; at += CHUNK)
        map_span(c, second, function, factor, at, MIN(CHUNK, total - at));
}

/* Defines a chunk_fn from a formula in a and b. */
#define CHUNK_FUNCTION(name, formula)                                                        \
    static void name(float factor __attribute__((unused)), const float *as, const float *bs, \
                     float *y, int64_t count)                                                \
    {                                                                                        \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++)                              \
        {                                                                                    \
            float a = as[i], b __attribute__((unused)) = bs[i];                              \
            y[i] = (formula);                                                                \
        }                                                                                    \
    }

/* 2 sqrt(2 / pi), and that times 0.044715: the tanh form of gelu is x sigmoid(x (C1 + C3 x^2)). */
static const float GELU_C1 = 1.59576912F, GELU_C3 = 0.0713548163F;

/* The slope of x sigmoid(u), where u has slope du. */
INLINE float gated_slope(float x, float u, float du)
{
    float s = fast_sigmoid(u);

    return fused(x * s, (1 - s) * du, s);
}

INLINE float gelu_slope(float x)
{
    float bell = fast_exp(-0.5F * x * x);

    return fused(x * bell, 0.39894228F, fast_normal_cdf(x, bell));
}

INLINE float tanh_slope(float x)
{
    float t = fast_tanh(x);

    return fused(-t, t, 1);
}

CHUNK_FUNCTION(copy_chunk, a)
CHUNK_FUNCTION(add_chunk, a + b)
CHUNK_FUNCTION(mul_chunk, (a * b))
CHUNK_FUNCTION(scale_chunk, (a * factor))
CHUNK_FUNCTION(relu, a < 0 ? 0 : a)
CHUNK_FUNCTION(relu_grad, a > 0 ? b : 0)
CHUNK_FUNCTION(silu, (a * fast_sigmoid(a)))
CHUNK_FUNCTION(silu_grad, (b * gated_slope(a, a, 1)))
CHUNK_FUNCTION(tanh_chunk, fast_tanh(a))
CHUNK_FUNCTION(tanh_grad, (b * tanh_slope(a)))
CHUNK_FUNCTION(softcap_chunk, (factor * fast_tanh(a / factor)))
CHUNK_FUNCTION(softcap_grad_chunk, (b * tanh_slope(a / factor)))
CHUNK_FUNCTION(gelu, (a * fast_normal_cdf(a, fast_exp(-0.5F * a * a))))
CHUNK_FUNCTION(gelu_grad, (b * gelu_slope(a)))
CHUNK_FUNCTION(gelu_tanh, (a * fast_sigmoid(a * fused(GELU_C3, a *a, GELU_C1))))
CHUNK_FUNCTION(gelu_tanh_grad, (b * gated_slope(a, a *fused(GELU_C3, a *a, GELU_C1),
                                                fused(3 * GELU_C3, a *a, GELU_C1))))
CHUNK_FUNCTION(sigmoid, fast_sigmoid(a))
CHUNK_FUNCTION(sigmoid_grad, (b * fast_sigmoid(a) * fast_sigmoid(-a)))
CHUNK_FUNCTION(softplus, (a < 0 ? 0 : a) + fast_log1p(fast_exp(-fabsf(a))))
CHUNK_FUNCTION(softplus_grad, (b * fast_sigmoid(a)))
CHUNK_FUNCTION(exp_chunk, fast_exp_unbounded(a))
CHUNK_FUNCTION(exp_grad, (b * fast_exp_unbounded(a)))
CHUNK_FUNCTION(log_chunk, fast_log(a))
CHUNK_FUNCTION(log_grad, b / a)
CHUNK_FUNCTION(abs_chunk, fabsf(a))
CHUNK_FUNCTION(abs_grad, a > 0 ? b : a < 0 ? -b : 0)

static const struct activation_chunks {
    chunk_fn *forward, *backward;
} activations[] = {
    [ACTIVATION_RELU] = {relu, relu_grad},
    [ACTIVATION_SILU] = {silu, silu_grad},
    [ACTIVATION_TANH] = {tanh_chunk, tanh_grad},
    [ACTIVATION_GELU] = {gelu, gelu_grad},
    [ACTIVATION_GELU_TANH] = {gelu_tanh, gelu_tanh_grad},
    [ACTIVATION_SIGMOID] = {sigmoid, sigmoid_grad},
    [ACTIVATION_SOFTPLUS] = {softplus, softplus_grad},
    [ACTIVATION_EXP] = {exp_chunk, exp_grad},
    [ACTIVATION_LOG] = {log_chunk, log_grad},
    [ACTIVATION_ABS] = {abs_chunk, abs_grad},
};

static void copy(const struct backend *backend, const struct call *c)
{
    const struct tensor *before = c->accumulate ? &c->out[0] : NULL;

    if (c->out[0].dtype == DTYPE_EXACT)
        ISA(add_exact_tensors)(backend, &c->out[0], &c->in[0], before);
    else
        map(backend, c, before, before ? add_chunk : copy_chunk, 1);
}

static void add(const struct backend *backend, const struct call *c)
{
    if (c->out[0].dtype == DTYPE_EXACT)
        ISA(add_exact_tensors)(backend, &c->out[0], &c->in[0], &c->in[1]);
    else
        map(backend, c, &c->in[1], add_chunk, 1);
}

static void mul(const struct backend *backend, const struct call *c)
{
    map(backend, c, &c->in[1], mul_chunk, 1);
}

static void scale(const struct backend *backend, const struct call *c)
{
    map(backend, c, NULL, scale_chunk, SETTINGS(c->node, scale)->by);
}

static const struct activation_chunks *chunks_of(const struct call *c)
{
    return &activations[SETTINGS(c->node, activation)->function];
}

static void activation_span(const struct call *c, int64_t at, int64_t count)
{
    map_span(c, NULL, chunks_of(c)->forward, 1, at, count);
}

static void activation_grad_span(const struct call *c, int64_t at, int64_t count)
{
    map_span(c, &c->in[1], chunks_of(c)->backward, 1, at, count);
}

static void gated_span(const struct call *c, int64_t at, int64_t count)
{
    float spare[3][CHUNK], active[CHUNK];
    const float *gate = read_floats(&c->in[0], at, count, spare[0]);
    float *y = begin_write(&c->out[0], at, spare[2]);

    chunks_of(c)->forward(1, gate, gate, active, count);
    mul_chunk(1, active, read_floats(&c->in[1], at, count, spare[1]), y, count);
    end_write(&c->out[0], at, count, y);
}

static void gated_grad_span(const struct call *c, int64_t at, int64_t count)
{
    float spare[6][CHUNK], active[CHUNK], dactive[CHUNK], *out[3];
    const float *gate = read_floats(&c->in[0], at, count, spare[0]);
    const float *up = read_floats(&c->in[1], at, count, spare[1]);
    const float *dy = read_floats(&c->in[2], at, count, spare[2]);

    for (int o = 0; o < COUNT(out); o++)
        out[o] = begin_write(&c->out[o], at, spare[3 + o]);
    chunks_of(c)->forward(1, gate, gate, active, count);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        dactive[i] = dy[i] * up[i];
        out[1][i] = active[i] * dy[i];
        out[2][i] = active[i] * up[i];
    }
    chunks_of(c)->backward(1, gate, dactive, out[0], count);
    for (int o = 0; o < COUNT(out); o++)
        end_write(&c->out[o], at, count, out[o]);
}

span_fn *ISA(activation_span)(const struct op *op)
{
    return op == &op_activation        ? activation_span
           : op == &op_activation_grad ? activation_grad_span
           : op == &op_gated           ? gated_span
           : op == &op_gated_grad      ? gated_grad_span
                                       : NULL;
}

static void activate(const struct backend *backend, const struct call *c)
{
    span_fn *span = ISA(activation_span)(c->node->op);
    int64_t total = tensor_count(&c->out[0]);

#pragma omp parallel for num_threads(threads_for(backend, total)) schedule(static)
    for (int64_t at = 0; at < total; at += CHUNK)
        span(c, at, MIN(CHUNK, total - at));
}

static void softcap(const struct backend *backend, const struct call *c)
{
    map(backend, c, NULL, softcap_chunk, SETTINGS(c->node, softcap)->cap);
}

static void softcap_grad(const struct backend *backend, const struct call *c)
{
    map(backend, c, &c->in[1], softcap_grad_chunk, SETTINGS(c->node, softcap)->cap);
}

/* The words of random_words, with the blocks side by side in vector lanes. */
void ISA(dropout_factors)(struct random_stream stream, double p, int64_t first, int64_t count,
                          float *factors)
{
    philox4x32_key_t key = {{(uint32_t)stream.key, (uint32_t)(stream.key >> 32)}};
    uint32_t words[CHUNK + 4 * (LANES + 1)], threshold = drop_threshold(p);
    uint64_t first_block = (uint64_t)first / 4;
    int blocks = (int)round_up(ceil_div(first % 4 + count, 4), LANES);
    float kept = (float)(1 / (1 - p));

    for (int i = 0; i < blocks; i++) {
        uint64_t block = first_block + (uint64_t)i;
        philox4x32_ctr_t counter = {{(uint32_t)block, (uint32_t)(block >> 32),
                                     (uint32_t)stream.round, (uint32_t)(stream.round >> 32)}};
        philox4x32_ctr_t bits = philox4x32(counter, key);

        for (int w = 0; w < 4; w++)
            words[4 * i + w] = bits.v[w];
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        factors[i] = words[first % 4 + i] < threshold ? 0 : kept;
}

static void dropout(const struct backend *backend, const struct call *c)
{
    const struct tensor *x = &c->in[0];
    int64_t rows = tensor_rows(x), width = tensor_width(x);
    double p = dropout_rate(c, SETTINGS(c->node, dropout)->p);
    struct random_stream stream = dropout_stream(c);

    if (p == 0) {
        copy(backend, c);
        return;
    }
#pragma omp parallel for num_threads(threads_for(backend, rows *width)) schedule(static)
    for (int64_t row = 0; row < rows; row++)
        for (int64_t first = 0; first < width; first += CHUNK) {
            float factors[CHUNK], spare[2][CHUNK];
            int64_t count = MIN(CHUNK, width - first), at = row * width + first;
            float *y = begin_write(&c->out[0], at, spare[1]);

            ISA(dropout_factors)
            (stream, p, unpacked_index_of_row(c, x, &c->in[1], row) + first, count, factors);
            mul_chunk(1, read_floats(x, at, count, spare[0]), factors, y, count);
            end_write(&c->out[0], at, count, y);
        }
}

static void rotate_row(const struct rope_settings *s, const float *x, const float *cosines,
                       const float *sines, int64_t width, float *y)
{
    int64_t pairs = s->pairs, rest = s->head_size - 2 * pairs;

    for (int64_t head = 0; head < width; head += s->head_size) {
#pragma omp simd
        for (int64_t i = 0; i < pairs; i++) {
            float first = x[head + i], second = x[head + pairs + i];

            y[head + i] = fused(first, cosines[i], -second * sines[i]);
            y[head + pairs + i] = fused(second, cosines[i], first * sines[i]);
        }
        if (rest > 0 && y != x)
            memcpy(y + head + 2 * pairs, x + head + 2 * pairs, (size_t)rest * sizeof *y);
    }
}

/* A head's cosines and sines, and two rows. */
static struct workspace_size rope_workspace(const struct call *c)
{
    return floats_per_thread(SETTINGS(c->node, rope)->head_size + 2 * tensor_width(&c->in[0]));
}

static void find_angles(const struct call *c, int64_t position, float *cosines, float *sines)
{
    const struct rope_settings *s = SETTINGS(c->node, rope);
    double turns = (double)(c->node->op == &op_rope_grad ? -position : position) / (2 * M_PI);
    float factor = (float)s->attention_factor;
    int64_t pairs = s->pairs;

#pragma omp simd
    for (int64_t i = 0; i < pairs; i++) {
        struct direction direction = fast_direction(turns * s->frequencies[i]);

        cosines[i] = direction.cosine * factor;
        sines[i] = direction.sine * factor;
    }
}

/* Threads share out the indices in a sample, so that samples which have the same position there
 * share its angles. */
static void rope(const struct backend *backend, const struct call *c)
{
    const struct tensor *x = &c->in[0];
    const int32_t *positions = c->in[1].data;
    int64_t length = tensor_dim(x, 1), width = tensor_width(x);
    const struct rope_settings *s = SETTINGS(c->node, rope);

#pragma omp parallel for num_threads(threads_for(backend, tensor_count(x))) schedule(static)
    for (int64_t t = 0; t < length; t++) {
        float *cosines = own_workspace(c), *sines = cosines + s->pairs, *spare = sines + s->pairs;

        for (int64_t row = t, rows = tensor_dim(x, 0) * length; row < rows; row += length) {
            float *y = begin_write(&c->out[0], row * c->out[0].pitch, spare + width);

            if (row == t || (positions && positions[row] != positions[row - length]))
                find_angles(c, position_of_row(x, &c->in[1], row), cosines, sines);
            rotate_row(s, read_floats(x, row * x->pitch, width, spare), cosines, sines, width, y);
            end_write(&c->out[0], row * c->out[0].pitch, width, y);
        }
    }
}

const struct kernel ISA(pointwise)[] = {
    {.op = &op_cast, .run = copy},
    {.op = &op_accumulate, .run = copy},
    {.op = &op_parameter, .run = copy},
    {.op = &op_reshape, .run = copy},
    {.op = &op_add, .run = add},
    {.op = &op_mul, .run = mul},
    {.op = &op_scale, .run = scale},
    {.op = &op_activation, .run = activate},
    {.op = &op_activation_grad, .run = activate},
    {.op = &op_gated, .run = activate},
    {.op = &op_gated_grad, .run = activate},
    {.op = &op_softcap, .run = softcap},
    {.op = &op_softcap_grad, .run = softcap_grad},
    {.op = &op_dropout, .run = dropout},
    {.op = &op_rope, .run = rope, .workspace = rope_workspace},
    {.op = &op_rope_grad, .run = rope, .workspace = rope_workspace},
    {0},
};
