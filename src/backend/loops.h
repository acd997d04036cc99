/* loops.h: the general ops' calls as loops with strides, for the fast back ends. Loops of one step
 * are left out, and those that run on from each other in all operands are merged. */
#ifndef APT_BACKEND_LOOPS_H
#define APT_BACKEND_LOOPS_H

#include "backend/product.h"
#include "ops/general/formula.h"

enum { LOOP_A, LOOP_B, LOOP_C, LOOP_OUT, LOOP_OPERANDS };

/* In elements, for each operand. */
struct offsets {
    int64_t of[LOOP_OPERANDS];
};

struct loop {
    int64_t size;
    struct offsets stride; /* 0 for an operand that lacks the dimension */
};

/* Loops within each other, outermost first. */
struct nest {
    int depth;
    int64_t size; /* the product of the loops' */
    struct loop at[MAX_DIMS];
};

/* Adds the offsets of the nest's index-th step. */
static inline ON_HOST_AND_GPU struct offsets nest_step(const struct nest *nest, int64_t index,
                                                       struct offsets offsets)
{
    for (int d = MAX_DIMS - 1; d >= 0; d--) {
        if (d >= nest->depth)
            continue;

        int64_t outer = d ? index / nest->at[d].size : 0, own = index - outer * nest->at[d].size;
        for (int o = 0; o < LOOP_OPERANDS; o++)
            offsets.of[o] += own * nest->at[d].stride.of[o];
        index = outer;
    }
    return offsets;
}

static inline ON_HOST_AND_GPU struct offsets loop_step(const struct loop *loop, int64_t index,
                                                       struct offsets offsets)
{
    for (int o = 0; o < LOOP_OPERANDS; o++)
        offsets.of[o] += index * loop->stride.of[o];
    return offsets;
}

/* out = factor * term(a, b) * c, or the sum or maximum of that over the reduced loops. */
struct formula_loops {
    struct matrix operands[LOOP_OPERANDS]; /* flat; an absent a or b is 0, and an absent c is 1 */
    struct nest kept, reduced;
    struct loop inner; /* within both; the output's stride is 0 if it is reduced, and else 1 */
    enum term term;
    float factor;
    bool takes_maximum;
    const struct call *call; /* of a formula, for the host alone */
};

/* Each calls `run` for the call's work, if it has any. That is in several parts for a concat. */
typedef void formula_fn(const struct backend *backend, const struct formula_loops *loops);
void loops_of_formula(const struct backend *backend, const struct call *call, formula_fn *run);
void loops_of_slice(const struct backend *backend, const struct call *call, formula_fn *run);
void loops_of_concat(const struct backend *backend, const struct call *call, formula_fn *run);

/* A matmul: for each step of `kept`, one c is the sum of a product for each step of `summed`. */
struct product_loops {
    struct product first;
    struct nest kept, summed; /* `summed` has at least one step, and `kept` none if c is empty */
};

struct product_loops loops_of_matmul(const struct call *call);
/* The product at those offsets, which adds to c unless it is the first of its sum. */
struct product product_at(const struct product_loops *loops, struct offsets offsets, bool is_first);

#endif
