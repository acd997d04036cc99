/* functions.h: exp and its relatives without branches or tables, so that loops over them
 * vectorise. Each is within a few units of fp32's last place, and passes NaN on. */
#ifndef APT_BACKEND_CPU_ISA_FUNCTIONS_H
#define APT_BACKEND_CPU_ISA_FUNCTIONS_H

#include <math.h>

#include "backend/cpu/isa/lanes.h"

/* a + b x + c x^2, and likewise with a further term. */
INLINE float quadratic(float x, float a, float b, float c)
{
    return fused(x, fused(x, c, b), a);
}

INLINE float cubic(float x, float a, float b, float c, float d)
{
    return fused(x, quadratic(x, b, c, d), a);
}

/* For x <= 88; 0 below -87. e^x = 2^n e^r with n whole and |r| <= ln 2 / 2, and e^r from a
 * minimax polynomial. */
INLINE float fast_exp(float x)
{
    const float rounder = 0x1.8p23F + 127; /* adding it leaves n + 127 in the low bits */
    float shifted = fused(x, 1.44269504F, rounder), n = shifted - rounder;
    float r = fused(n, 2.12194440e-4F, fused(n, -0.693359375F, x)); /* ln 2 in two parts */
    float tail = cubic(r, 0.166665206F, 0.0416683881F, 0.00836871702F, 0.00138145985F);
    float e = cubic(r, 1, 1, 0.499999934F, tail);

    return x < -87 ? 0 : e * bits_float(float_bits(shifted) << 23);
}

/* For any x: the square overflows and underflows as e^x does. */
INLINE float fast_exp_unbounded(float x)
{
    float root = fast_exp(x > 174 ? 87 : x / 2);

    return root * root;
}

/* For -1/2 <= x <= 1. log(1 + x) = 2 atanh(x / (2 + x)), whose series is quick. */
INLINE float fast_log1p(float x)
{
    float r = x / (2 + x), s = r * r;
    float tail = cubic(s, 1.0F / 9, 1.0F / 11, 1.0F / 13, 1.0F / 15);

    return 2 * r * cubic(s, 1, 1.0F / 3, 1.0F / 5, fused(s, tail, 1.0F / 7));
}

/* x = 2^n m, with n whole and m from 3/4 to 3/2. */
INLINE float fast_log(float x)
{
    bool is_subnormal = x < 0x1p-126F;
    uint32_t above = float_bits(is_subnormal ? x * 0x1p23F : x) - float_bits(0.75F);
    float n = (float)((int32_t)above >> 23) - (is_subnormal ? 23.0F : 0.0F);
    float m = bits_float((above & 0x7fffff) + float_bits(0.75F));
    float y = fused(n, 0.693147181F, fast_log1p(m - 1));

    return x < 0 ? NAN : x == 0 ? -INFINITY : x < INFINITY ? y : x;
}

INLINE float fast_sigmoid(float x)
{
    return 1 / (1 + fast_exp(x < -87 ? 87 : -x));
}

INLINE float fast_tanh(float x)
{
    float s = x * x; /* near 0 the sigmoid would cancel, so a series stands in */
    float series = x * cubic(s, 1, -1.0F / 3, 2.0F / 15, fused(s, 62.0F / 2835, -17.0F / 315));

    return s < 0.09F ? series : fused(2, fast_sigmoid(2 * x), -1);
}

struct direction {
    float cosine, sine;
};

/* Of an angle in whole turns, which a double holds exactly enough at any position. Taylor's series
 * serve within an eighth of a turn from the nearest axis. */
INLINE struct direction fast_direction(double turns)
{
    double quarters = 4 * (turns - rint(turns)), axis = rint(quarters);
    float r = (float)((quarters - axis) * (M_PI / 2)), s = r * r;
    float sine = fused(r * s, cubic(s, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880), r);
    float cosine = fused(s, cubic(s, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320), 1);
    float x = 1 - fabsf((float)axis), y = (float)axis * (2 - fabsf((float)axis));

    return (struct direction){.cosine = x * cosine - y * sine, .sine = y * cosine + x * sine};
}

/* The normal distribution function, given bell = exp(-x^2 / 2), to 1e-7.
 * Abramowitz and Stegun, formula 26.2.17. */
INLINE float fast_normal_cdf(float x, float bell)
{
    float t = 1 / fused(0.2316419F, fabsf(x), 1);
    float poly =
        cubic(t, 0.319381530F, -0.356563782F, 1.781477937F, fused(t, 1.330274429F, -1.821255978F));
    float tail = 0.39894228F * bell * t * poly;

    return x < 0 ? tail : 1 - tail;
}

#endif
