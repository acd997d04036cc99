/* portable.h: log, exp and sin from arithmetic alone. The C library's may differ in the last bit
 * from one host to the next, and these cannot. Each is within a few units of that bit. */
#ifndef APT_BASE_MATH_PORTABLE_H
#define APT_BASE_MATH_PORTABLE_H

#include <math.h>

/* x = 2^n m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)). */
static inline double portable_log(double x)
{
    if (!(x > 0) || isinf(x))
        return log(x);

    int n;
    double m = frexp(x, &n), series = 0;
    if (m < M_SQRT1_2) {
        m *= 2;
        n--;
    }

    double r = (m - 1) / (m + 1);
    for (int k = 23; k > 0; k -= 2)
        series = series * (r * r) + 1.0 / k;
    return n * M_LN2 + 2 * r * series;
}

/* The quotient undoes what 1 + x has rounded away. */
static inline double portable_log1p(double x)
{
    double sum = 1 + x;

    return sum == 1 ? x : portable_log(sum) * x / (sum - 1);
}

/* e^x = 2^n e^r with |r| <= ln 2 / 2. It gives 0 where the result would be near subnormal. */
static inline double portable_exp(double x)
{
    const double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;

    if (!(fabs(x) < 700))
        return x < 0 ? 0 : x * INFINITY;

    double n = rint(x / M_LN2), r = x - n * ln2_high - n * ln2_low, series = 1;
    for (int k = 14; k > 0; k--)
        series = 1 + series * r / k;
    return ldexp(series, (int)n);
}

/* For x >= 0. Its error grows with the result's log. */
static inline double portable_pow(double x, double y)
{
    return y == 0 ? 1 : portable_exp(y * portable_log(x));
}

/* For |x| <= pi / 2. */
static inline double portable_sin(double x)
{
    double series = 1;

    for (int k = 24; k > 0; k -= 2)
        series = 1 - series * (x * x) / (k * (k + 1));
    return x * series;
}

#endif
