/* activations.cuh: each activation function, with its slope. */
#ifndef APT_BACKEND_CUDA_KERNELS_ACTIVATIONS_CUH
#define APT_BACKEND_CUDA_KERNELS_ACTIVATIONS_CUH

#include "backend/cuda/kernels/chunks.cuh"
#include "ops/pointwise/activation.h"

struct point {
    float y, slope;
};

/* x sigmoid(u), where u has slope du. */
DEVICE point gated(float x, float u, float du)
{
    float s = __fdividef(1, 1 + __expf(-u));

    return {x * s, s + x * s * (1 - s) * du};
}

template <activation FUNCTION> DEVICE point evaluate(float x)
{
    /* 2 sqrt(2 / pi), and that times 0.044715. */
    constexpr float GELU_C1 = 1.59576912F, GELU_C3 = 0.0713548163F;
    float t;

    switch (FUNCTION) {
    case ACTIVATION_RELU:
        return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
    case ACTIVATION_SILU:
        return gated(x, x, 1);
    case ACTIVATION_TANH:
        t = tanhf(x);
        return {t, 1 - t * t};
    case ACTIVATION_GELU:
        t = (1 + erff(x * 0.707106781F)) / 2;
        return {x * t, t + x * 0.39894228F * expf(-x * x / 2)};
    case ACTIVATION_SIGMOID:
        t = 1 / (1 + expf(-x));
        return {t, t * (1 - t)};
    case ACTIVATION_SOFTPLUS:
        return {(x < 0 ? 0 : x) + log1pf(expf(-fabsf(x))), 1 / (1 + expf(-x))};
    case ACTIVATION_EXP:
        t = expf(x);
        return {t, t};
    case ACTIVATION_LOG:
        return {logf(x), 1 / x};
    case ACTIVATION_ABS:
        return {fabsf(x), (float)((x > 0) - (x < 0))};
    case ACTIVATION_GELU_TANH:
        break;
    }
    return gated(x, x * (GELU_C1 + GELU_C3 * x * x), GELU_C1 + 3 * GELU_C3 * x * x);
}

struct points {
    floats y, slope;
};

template <activation FUNCTION> DEVICE points evaluate(const floats &x)
{
    points all;

    EACH_LANE (i) {
        point one = evaluate<FUNCTION>(x.at[i]);

        all.y.at[i] = one.y;
        all.slope.at[i] = one.slope;
    }
    return all;
}

#endif
