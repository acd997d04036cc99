/* state.h: what the files of the CUDA back end share. Both C and CUDA C++ include it. */
#ifndef APT_BACKEND_CUDA_STATE_H
#define APT_BACKEND_CUDA_STATE_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "backend/gpu.h"
#include "backend/product.h"

/* Part of the workspace. Only the compute stream uses it, so a kernel may leave nothing there. */
struct room {
    char *memory;
    int64_t bytes;
};

/* A rope node's frequencies, in turns per position. */
struct rope_table {
    const double *frequencies; /* the node's own, which name the table */
    const double *turns;       /* on the GPU */
};

struct cuda_state {
    struct arena *arena;
    struct gpu gpu;
    cudaStream_t stream;
    struct room for_blas, for_widening, scratch;
    bool deterministic;
    struct blas *blas;
    struct fused *fused; /* NULL: attention is always in blocks */
    LIST(struct call) rehearsed;
    LIST(struct rope_table) rope_tables;
    double *square_parts; /* pinned */
    char *staging;        /* likewise; NULL until needed */

    /* To release on closing. */
    LIST(void *) buffers, pinned;
    LIST(cudaStream_t) streams;
    LIST(cudaEvent_t) events;
};

static inline struct cuda_state *state_of(const struct backend *backend)
{
    return (struct cuda_state *)backend->state;
}

/* For a failure once the job runs: prints it and ends the process, and with it the job. */
void cuda_abort(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((noreturn));
void cuda_check(cudaError_t result, const char *call);
#define CUDA(call) cuda_check(call, #call)

int cuda_allocate(int64_t bytes, void **memory, struct error *err);
/* Cuts a piece, aligned to 256 bytes, from the front of a room. */
void *room_take(struct room *room, int64_t bytes);

/* Each file sets its entries of the tables. */
void cuda_install_streams(struct backend *backend);
void cuda_install_products(struct backend *backend);
void cuda_install_attention(struct backend *backend);
void cuda_install_pointwise(struct backend *backend);
void cuda_install_tables(struct backend *backend);
void cuda_install_norms(struct backend *backend);
void cuda_install_losses(struct backend *backend);
void cuda_install_updates(struct backend *backend);
void cuda_install_boxes(struct backend *backend);
void cuda_release_all(struct cuda_state *state);

/* out[rows, width] = a + b + bias[width], of any types; each term may be absent. None is
 * transposed. */
void cuda_add_matrices(cudaStream_t stream, int64_t rows, int64_t width, struct matrix out,
                       struct matrix a, struct matrix b, struct matrix bias);
/* Values in [-1, 1) that depend on the seed and their index alone. */
void cuda_fill_noise(cudaStream_t stream, const struct tensor *t, uint64_t seed);

#ifdef __cplusplus
}
#endif

#endif
