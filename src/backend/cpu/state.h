/* state.h: what the CPU kernels share: threads, workspace, and the description of a product. */
#ifndef APT_BACKEND_CPU_STATE_H
#define APT_BACKEND_CPU_STATE_H

#include "backend/backend.h"

struct cpu_state {
    int threads;
    float *workspace; /* [threads][workspace_floats], aligned to a cache line */
    int64_t workspace_floats;
    struct onednn *onednn; /* NULL: every product is built in */
};

/* A matrix in memory. Element (i, j) is at i * stride + j, or if transposed at j * stride + i. */
struct matrix {
    void *data; /* NULL: absent */
    enum dtype dtype;
    int64_t stride;
    bool transposed;
};

/* c[m, n] = a[m, k] b[k, n] + bias[n] + addend[m, n]. The addend may be c itself. */
struct product {
    int64_t m, n, k;
    struct matrix a, b, c, bias, addend;
};

/* What one instruction set's files provide. */
struct isa_kernels {
    const char *name;
    void (*install)(struct backend *backend);
    int64_t (*workspace_floats)(const struct node *node); /* for each thread */
};

extern const struct isa_kernels kernels_baseline, kernels_avx2, kernels_avx512;

#endif
