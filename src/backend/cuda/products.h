/* products.h: matrix products of any types and sizes, on cuBLASLt. */
#ifndef APT_BACKEND_CUDA_PRODUCTS_H
#define APT_BACKEND_CUDA_PRODUCTS_H

#include "backend/cuda/state.h"

/* `count` products of one shape. The steps are in elements; the addend moves as c does. */
struct products {
    struct product first;
    int64_t count, a_step, b_step, c_step;
    float
        *row_sums; /* for blas_multiply: gets those of a transposed a, if c is fp32 with no bias */
};

/* Neither c nor the addend is transposed. */
void cuda_multiply(const struct cuda_state *state, struct products all);

/* Also fast where aligned rows have an odd length, as padded logits do; that may be m, n or k. */
void cuda_multiply_any_size(const struct cuda_state *state, struct product p);

/* The multiprocessors that cuBLAS is to plan for; 0, its default, stands for all. */
static inline int sm_count_target(const struct cuda_state *state)
{
    return state->spared ? state->processors - state->spared : 0;
}

/* blas.c: one call of the library. */
int blas_load(struct error *err);
int blas_open(struct cuda_state *state, bool tf32, struct error *err);
void blas_close(struct blas *blas);
/* No size is 0. a and b have one type; c has that or fp32, and the bias and addend have c's.
 * False, with nothing done, if the library has no kernel for it. */
bool blas_multiply(const struct cuda_state *state, const struct products *products);
/* Once in a job. */
void blas_warn_of_decline(const struct cuda_state *state, const struct product *p);

#endif
