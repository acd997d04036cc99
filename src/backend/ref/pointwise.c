/* pointwise.c: reference kernels without weights. */
#include <math.h>

#include "backend/ref/element.h"
#include "ops/general/parameter.h"
#include "ops/general/reshape.h"
#include "ops/plumbing.h"
#include "ops/pointwise/activation.h"
#include "ops/pointwise/dropout.h"
#include "ops/pointwise/elementwise.h"
#include "ops/pointwise/softcap.h"
#include "ops/positions/rope.h"

REF_KERNEL(copy)
{
    EACH_ELEMENT (i)
        put(c, i, get(&c->in[0], i));
}

REF_KERNEL(seed)
{
    put(c, 0, c->batch->loss_scale);
}

REF_KERNEL(add)
{
    EACH_ELEMENT (i)
        put(c, i, get(&c->in[0], i) + get(&c->in[1], i));
}

REF_KERNEL(mul)
{
    EACH_ELEMENT (i)
        put(c, i, get(&c->in[0], i) * get(&c->in[1], i));
}

REF_KERNEL(scale)
{
    EACH_ELEMENT (i)
        put(c, i, get(&c->in[0], i) * SETTINGS(c->node, scale)->by);
}

struct point {
    double y, slope;
};

static struct point evaluate(enum activation function, double x)
{
    double root = sqrt(2 / M_PI), t;

    switch (function) {
    case ACTIVATION_RELU:
        return (struct point){x < 0 ? 0 : x, x > 0};
    case ACTIVATION_SILU:
        t = sigmoid(x);
        return (struct point){x * t, t + x * t * (1 - t)};
    case ACTIVATION_TANH:
        t = tanh(x);
        return (struct point){t, 1 - t * t};
    case ACTIVATION_GELU:
        t = erfc(-x / M_SQRT2) / 2;
        return (struct point){x * t, t + x * root / 2 * exp(-x * x / 2)};
    case ACTIVATION_SIGMOID:
        t = sigmoid(x);
        return (struct point){t, t * (1 - t)};
    case ACTIVATION_SOFTPLUS:
        return (struct point){(x < 0 ? 0 : x) + log1p(exp(-fabs(x))), sigmoid(x)};
    case ACTIVATION_EXP:
        return (struct point){exp(x), exp(x)};
    case ACTIVATION_LOG:
        return (struct point){log(x), 1 / x};
    case ACTIVATION_ABS:
        return (struct point){fabs(x), (x > 0) - (x < 0)};
    case ACTIVATION_GELU_TANH:
        break;
    }
    t = tanh(root * (x + 0.044715 * x * x * x));
    return (struct point){x * (1 + t) / 2,
                          (1 + t + x * (1 - t * t) * root * (1 + 3 * 0.044715 * x * x)) / 2};
}

REF_KERNEL(activation)
{
    EACH_ELEMENT (i)
        put(c, i, evaluate(SETTINGS(c->node, activation)->function, get(&c->in[0], i)).y);
}

REF_KERNEL(activation_grad)
{
    EACH_ELEMENT (i)
        put(c, i,
            evaluate(SETTINGS(c->node, activation)->function, get(&c->in[0], i)).slope *
                get(&c->in[1], i));
}

REF_KERNEL(gated)
{
    EACH_ELEMENT (i)
        put(c, i,
            evaluate(SETTINGS(c->node, activation)->function, get(&c->in[0], i)).y *
                get(&c->in[1], i));
}

REF_KERNEL(gated_grad)
{
    EACH_ELEMENT (i) {
        struct point f = evaluate(SETTINGS(c->node, activation)->function, get(&c->in[0], i));
        double up = get(&c->in[1], i), dy = get(&c->in[2], i);

        set(&c->out[0], i, f.slope * dy * up);
        set(&c->out[1], i, f.y * dy);
        set(&c->out[2], i, f.y * up);
    }
}

REF_KERNEL(softcap)
{
    double cap = SETTINGS(c->node, softcap)->cap;

    EACH_ELEMENT (i)
        put(c, i, cap * tanh(get(&c->in[0], i) / cap));
}

REF_KERNEL(softcap_grad)
{
    EACH_ELEMENT (i)
        put(c, i,
            (1 - pow(tanh(get(&c->in[0], i) / SETTINGS(c->node, softcap)->cap), 2)) *
                get(&c->in[1], i));
}

REF_KERNEL(dropout)
{
    double p = dropout_rate(c, SETTINGS(c->node, dropout)->p);
    int64_t width = tensor_width(&c->in[0]);

    EACH_ELEMENT (i) {
        int64_t index = unpacked_index_of_row(c, &c->in[0], &c->in[1], i / width) + i % width;

        put(c, i, get(&c->in[0], i) * dropout_factor(c, p, index));
    }
}

REF_KERNEL(rope)
{
    const struct rope_settings *s = SETTINGS(c->node, rope);
    const struct tensor *x = &c->in[0];

    for (int64_t i = 0; i < tensor_count(x); i++) {
        int64_t feature = i % s->head_size;

        if (feature >= 2 * s->pairs)
            put(c, i, get(x, i));
        if (feature >= s->pairs)
            continue;

        int64_t position = position_of_row(x, &c->in[1], i / tensor_width(x));
        double angle =
            (double)position * s->frequencies[feature] * (c->node->op == &op_rope_grad ? -1 : 1);
        double first = get(x, i), second = get(x, i + s->pairs);

        put(c, i, (first * cos(angle) - second * sin(angle)) * s->attention_factor);
        put(c, i + s->pairs, (second * cos(angle) + first * sin(angle)) * s->attention_factor);
    }
}

const struct kernel ref_pointwise[] = {
    {.op = &op_cast, .run = copy},
    {.op = &op_accumulate, .run = copy},
    {.op = &op_parameter, .run = copy},
    {.op = &op_reshape, .run = copy},
    {.op = &op_seed, .run = seed},
    {.op = &op_add, .run = add},
    {.op = &op_mul, .run = mul},
    {.op = &op_scale, .run = scale},
    {.op = &op_activation, .run = activation},
    {.op = &op_activation_grad, .run = activation_grad},
    {.op = &op_gated, .run = gated},
    {.op = &op_gated_grad, .run = gated_grad},
    {.op = &op_softcap, .run = softcap},
    {.op = &op_softcap_grad, .run = softcap_grad},
    {.op = &op_dropout, .run = dropout},
    {.op = &op_rope, .run = rope},
    {.op = &op_rope_grad, .run = rope},
    {0},
};
