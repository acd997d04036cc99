/* fusion_graph.h: cuDNN's back-end interface, as expressions over four-dimensional tensors. */
#ifndef APT_BACKEND_CUDA_FUSION_GRAPH_H
#define APT_BACKEND_CUDA_FUSION_GRAPH_H

#include <cudnn.h>

#include "base/arena.h"
#include "base/error.h"

enum { RANK = 4 }; /* samples, heads, rows, columns */

typedef cudnnBackendDescriptor_t descriptor;

/* With an id of 0 a tensor is virtual: it exists only within the fused kernel. */
struct term {
    cudnnDataType_t type;
    int64_t id, dims[RANK], strides[RANK];
    bool by_value;
    descriptor made;
};

/* The caller sets arena. Once a call has failed, later ones do nothing. */
struct fusion_graph {
    struct arena *arena;
    LIST(descriptor) owned, operations;
    LIST(int64_t) ids; /* of the tensors that are not virtual */
    bool failed;
    LIST(descriptor) engines; /* the best first */
    descriptor plan;
    char failure[256]; /* why there is no plan, if the library said */
    int64_t workspace_bytes;
};

/* One of the library's engines, by its number, with settings for it. */
struct engine {
    int64_t index;
    int knob_count;
    struct knob {
        cudnnBackendKnobType_t type;
        int64_t value;
    } knobs[6];
};

int cudnn_load(struct error *err);
size_t cudnn_version(void); /* once it is loaded: 91900 for 9.19.0 */
int cudnn_open(cudaStream_t stream, cudnnHandle_t *handle, struct error *err);
void cudnn_close(cudnnHandle_t handle);
/* What plans are made for: the handle's card, or without a handle the one described in JSON. It is
 * owned by `graph`. */
descriptor cudnn_target(struct fusion_graph *graph, cudnnHandle_t handle, const char *json);

struct term term_make(struct fusion_graph *graph, struct term term);
struct term term_virtual(cudnnDataType_t type, const int64_t dims[RANK]);
struct term term_transposed(struct term term);

/* Each takes made terms, makes `out`, and gives it. */
struct term cudnn_product(struct fusion_graph *graph, struct term a, struct term b,
                          struct term out);
struct term cudnn_reduce(struct fusion_graph *graph, cudnnReduceTensorOp_t kind, struct term x,
                         struct term out);
/* Shows the same memory with out's dimensions and strides. */
struct term cudnn_reshape(struct fusion_graph *graph, struct term x, struct term out);
/* `in` ends at its first term that is not made. `axis` is for CUDNN_POINTWISE_GEN_INDEX. */
struct term cudnn_pointwise(struct fusion_graph *graph, cudnnPointwiseMode_t mode,
                            const struct term in[3], int64_t axis, struct term out);

/* Sets `engines`, and `workspace_bytes` for the best. */
void cudnn_choose(struct fusion_graph *graph, descriptor target, bool deterministic);
/* The same, with this engine in place of those that the library would suggest. */
void cudnn_insist(struct fusion_graph *graph, descriptor target, const struct engine *engine);
/* Sets `plan`, which takes about a second and a driver; or empties `engines`. */
void cudnn_compile(struct fusion_graph *graph, descriptor target);
/* `data` is by id. Gives NULL, or the library's reason. */
const char *cudnn_run(const struct fusion_graph *graph, cudnnHandle_t handle, void *const *data,
                      void *workspace);
void cudnn_release(struct fusion_graph *graph);

#endif
