/* element.h: how reference kernels read and write, and the parts of their table. */
#ifndef APT_BACKEND_REF_ELEMENT_H
#define APT_BACKEND_REF_ELEMENT_H

#include <math.h>

#include "backend/exact.h"
#include "backend/product.h"

/* Reference kernels need nothing from their back end. */
#define REF_KERNEL(name) \
    static void name(const struct backend *unused __attribute__((unused)), const struct call *c)

/* Of the first output. */
#define EACH_ELEMENT(i) for (int64_t i = 0; (i) < tensor_count(&c->out[0]); (i)++)

static inline double get(const struct tensor *t, int64_t index)
{
    return element_get(t->data, t->dtype, tensor_offset(t, index));
}

static inline int64_t get_id(const struct tensor *t, int64_t index)
{
    return ((const int32_t *)t->data)[index];
}

static inline void set(const struct tensor *t, int64_t index, double x)
{
    element_set(t->data, t->dtype, tensor_offset(t, index), (float)x);
}

static inline void set_id(const struct tensor *t, int64_t index, int64_t id)
{
    ((int32_t *)t->data)[index] = (int32_t)id;
}

static inline double matrix_get(struct matrix m, int64_t row, int64_t column)
{
    return element_get(matrix_at(m, row, column), m.dtype, 0);
}

/* Writes the first output, or adds to it if the call accumulates. */
static inline void put(const struct call *c, int64_t index, double x)
{
    set(&c->out[0], index, c->accumulate ? get(&c->out[0], index) + x : x);
}

static inline double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

/* What dropout at rate p multiplies the element at this index of the batch by. */
static inline double dropout_factor(const struct call *c, double p, int64_t index)
{
    uint32_t word;

    if (p == 0)
        return 1;
    random_words(dropout_stream(c), index, 1, &word);
    return word < drop_threshold(p) ? 0 : 1 / (1 - p);
}

extern const struct kernel ref_pointwise[], ref_layers[], ref_attention[], ref_losses[], ref_head[],
    ref_dpo[], ref_general[], ref_images[], ref_recurrent[], ref_experts[], ref_updates[];

#endif
