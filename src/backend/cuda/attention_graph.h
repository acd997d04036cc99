/* attention_graph.h: attention as the patterns of operations that cuDNN fuses into one kernel. */
#ifndef APT_BACKEND_CUDA_ATTENTION_GRAPH_H
#define APT_BACKEND_CUDA_ATTENTION_GRAPH_H

#include "backend/cuda/attention.h"
#include "backend/cuda/fusion_graph.h"

/* A graph's tensor for a role has the id ID_OF_ROLE + role. The scalars are floats on the host. */
enum {
    ID_SCALE = 1,
    ID_MINUS_INFINITY,
    ID_ONE,
    ID_EFFECTS, /* room for a float for each query of each head */
    ID_DQ_SUMS, /* and, if sums are atomic, for one for each of their features */
    ID_OF_ROLE,
    IDS = ID_OF_ROLE + ROLES
};

/* All that a graph depends on. It has no padding, so it can be compared as bytes. */
struct attention_shape {
    int64_t backward, causal, atomic_sums, dtype;
    int64_t samples, heads, key_heads, positions, head_size;
    int64_t pitches[ROLES]; /* elements from one position to the next; 0 for no gaps */
};

void attention_graph(struct fusion_graph *graph, const struct attention_shape *shape);

#endif
