/* product.h: a matrix product, as the fast back ends describe it. */
#ifndef APT_BACKEND_PRODUCT_H
#define APT_BACKEND_PRODUCT_H

#include "backend/backend.h"
#include "ops/linear.h"

/* A matrix in memory. Element (i, j) is at i * stride + j, or if transposed at j * stride + i. */
struct matrix {
    void *data; /* NULL: absent */
    enum dtype dtype;
    int64_t stride;
    bool transposed;
};

/* Under train.exact: where a product's depth is cut. Places run in periods, each of which is cut
 * into leaves from its start. */
struct depth_leaves {
    int64_t size, period;
    const int64_t *places; /* of each k, rising; if NULL, k is its own */
    double count;          /* in the whole sum, over all ranks and micro-batches */
};

/* c[m, n] = a[m, k] b[k, n] + bias[n] + addend[m, n]. The addend may be c itself. */
struct product {
    int64_t m, n, k;
    struct matrix a, b, c, bias, addend;
    const struct epilogue *epilogue;   /* on a CPU; or NULL */
    const struct depth_leaves *leaves; /* likewise; NULL for a depth that no layout splits */
    const struct adder *adder;         /* likewise; NULL for that of the node's own pass */
};

/* c = a b. */
static inline struct product plain_product(int64_t m, int64_t n, int64_t k, struct matrix a,
                                           struct matrix b, struct matrix c)
{
    struct product p = {.m = m, .n = n, .k = k, .a = a, .b = b, .c = c};

    return p;
}

static inline struct matrix matrix_of(const struct tensor *t)
{
    return (struct matrix){.data = t->data, .dtype = t->dtype, .stride = t->pitch};
}

static inline struct matrix matrix_transposed(struct matrix m)
{
    m.transposed = !m.transposed;
    return m;
}

static inline void *matrix_at(struct matrix m, int64_t row, int64_t column)
{
    int64_t index = m.transposed ? column * m.stride + row : row * m.stride + column;

    assert(m.data);
    return (char *)m.data + index * dtype_size(m.dtype);
}

/* The part that starts at element (row, column). That of an absent matrix is absent. */
static inline struct matrix matrix_from(struct matrix m, int64_t row, int64_t column)
{
    if (m.data)
        m.data = matrix_at(m, row, column);
    return m;
}

/* For any of a linear layer's three kernels. */
static inline struct product product_of(const struct call *call)
{
    struct product p = {
        .m = tensor_rows(&call->out[0]),
        .n = tensor_width(&call->out[0]),
        .a = matrix_of(&call->in[0]),
        .b = matrix_of(&call->in[1]),
        .c = matrix_of(&call->out[0]),
        .bias = matrix_of(&call->in[PRODUCT_BIAS]),
        .addend = matrix_of(&call->in[PRODUCT_ADDEND]),
    };

    p.a.transposed = call->node->op == &op_linear_weight_grad;
    p.b.transposed = call->node->op == &op_linear;
    p.k = p.a.transposed ? tensor_rows(&call->in[0]) : tensor_width(&call->in[0]);
    if (call->accumulate)
        p.addend = p.c;
    return p;
}

#endif
