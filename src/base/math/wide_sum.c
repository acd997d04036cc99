/* wide_sum.c: the lowest digit comes first, and carries wait until the value is read. */
#include "base/math/wide_sum.h"

static const int64_t BASE = (int64_t)1 << WIDE_DIGIT_BITS;

/* Leaves the higher digits, with the sign. */
static double take_digit(int64_t *x)
{
    int64_t digit = *x & (BASE - 1);

    *x >>= WIDE_DIGIT_BITS;
    return (double)digit;
}

void wide_sum_add(double digits[WIDE_DIGITS], int64_t x, int shift)
{
    double *digit = digits + shift / WIDE_DIGIT_BITS;

    assert(shift % WIDE_DIGIT_BITS == 0 && digit + 3 <= digits + WIDE_DIGITS);
    digit[0] += take_digit(&x);
    digit[1] += take_digit(&x);
    digit[2] += (double)x;
}

double wide_sum_value(const double digits[WIDE_DIGITS])
{
    double carried[WIDE_DIGITS];
    int64_t carry = 0;

    for (int i = 0; i < WIDE_DIGITS; i++) {
        carry += (int64_t)digits[i];
        carried[i] = take_digit(&carry);
    }

    double value = (double)carry;
    for (int i = WIDE_DIGITS - 1; i >= 0; i--)
        value = value * (double)BASE + carried[i];
    return value;
}
