/* state.h: what the files of the CUDA back end share. Both C and CUDA C++ include it. */
#ifndef APT_BACKEND_CUDA_STATE_H
#define APT_BACKEND_CUDA_STATE_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "backend/gpu.h"
#include "backend/product.h"

/* Part of the pool that the libraries and the sums over rows fit their work to. Only the compute
 * stream uses it, so a kernel may leave nothing there. */
struct room {
    char *memory;
    int64_t bytes;
};

/* What a kernel's prepare has worked out from a node's settings. */
struct constants {
    const void *settings; /* which name them, so that a gradient shares its forward node's */
    const void *on_gpu;
};

struct cuda_state {
    struct arena *arena;
    struct gpu gpu;
    cudaStream_t stream;
    int capability;         /* 90 for sm_90 */
    int processors, spared; /* the card's multiprocessors, and those that products leave */
    struct room for_blas, for_widening, scratch;
    bool deterministic;
    struct blas *blas;
    struct grouped *grouped; /* NULL without experts */
    struct fused *fused;     /* NULL: attention is always in blocks */
    bool warned_of_decline;  /* that cuDNN does not take some attention */
    LIST(struct call) rehearsed;
    LIST(struct constants) constants;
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

extern const struct kernel cuda_products[], cuda_attention[], cuda_pointwise[], cuda_tables[],
    cuda_norms[], cuda_losses[], cuda_head[], cuda_dpo[], cuda_general[], cuda_images[],
    cuda_updates[], cuda_dequantize[], cuda_rope[], cuda_causal_conv[], cuda_delta_rule[],
    cuda_routing[], cuda_experts[];

/* Each sets its members of the back end. */
void cuda_install_streams(struct backend *backend);
void cuda_install_updates(struct backend *backend);
void cuda_install_boxes(struct backend *backend);
void cuda_release_all(struct cuda_state *state);

/* Copies them to the GPU, where the second finds them again; it gives NULL before that. */
void cuda_keep_constants(const struct backend *backend, const struct node *node, const void *host,
                         int64_t bytes);
const void *cuda_constants(const struct cuda_state *state, const struct node *node);

/* Opens cuDNN if the graph has a use for it. Gives words for the description. */
const char *cuda_start_libraries(struct cuda_state *state, const struct graph *graph);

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
