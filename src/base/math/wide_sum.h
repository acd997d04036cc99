/* wide_sum.h: an integer of some 180 bits, as digits that are held in doubles. A digit takes 2^32
 * additions without rounding, so a plain sum of the digits over ranks is exact in any order. */
#ifndef APT_BASE_MATH_WIDE_SUM_H
#define APT_BASE_MATH_WIDE_SUM_H

#include "base/base.h"

enum { WIDE_DIGITS = 7, WIDE_DIGIT_BITS = 21 };

/* Adds x 2^shift. The shift is a whole number of digits, and at most four. */
void wide_sum_add(double digits[WIDE_DIGITS], int64_t x, int shift);
/* It depends on the integer alone, and not on how that was added up. */
double wide_sum_value(const double digits[WIDE_DIGITS]);

#endif
