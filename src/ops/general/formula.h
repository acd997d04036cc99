/* formula.h: ops that give factor * term(a, b) * c at each combination of their labels, where b and
 * c may be absent. An input that lacks a label is repeated along it. */
#ifndef APT_OPS_GENERAL_FORMULA_H
#define APT_OPS_GENERAL_FORMULA_H

#include "graph/op.h"

enum term {
    TERM_FIRST,    /* a */
    TERM_SUM,      /* a + b */
    TERM_PRODUCT,  /* a b */
    TERM_QUOTIENT, /* a / b */
    TERM_EQUAL,    /* 1 if a = b, else 0 */
    /* In these two b is a shift that cancels between them, so it gets no gradient. */
    TERM_EXP, /* exp(a - b), where a <= b */
    TERM_LOG, /* log(a) + b */
};

struct formula_settings {
    double factor;
    enum term term;
    bool over_samples; /* the factor is also divided by the batch's number of samples */
};

/* The output has every label. The first two are linear. */
extern const struct op op_transpose, op_broadcast, op_map;
/* The first input has every label, in the output's order, and those that the output lacks are
 * summed over. The first two are linear, and the last takes the maximum and not the sum. */
extern const struct op op_sum, op_average, op_reduce, op_max;

/* Their entries in a table of kernels, where one function runs them all. */
/* clang-format off */
#define FORMULA_KERNELS(function) \
    {.op = &op_transpose, .run = (function)}, {.op = &op_broadcast, .run = (function)}, \
    {.op = &op_map, .run = (function)}, {.op = &op_sum, .run = (function)}, \
    {.op = &op_average, .run = (function)}, {.op = &op_reduce, .run = (function)}, \
    {.op = &op_max, .run = (function)}
/* clang-format on */

struct op_settings formula(struct arena *arena, enum term term, double factor);

static inline double formula_factor(const struct node *node, int64_t samples)
{
    const struct formula_settings *s = SETTINGS(node, formula);

    return s->over_samples ? s->factor / (double)samples : s->factor;
}

#endif
