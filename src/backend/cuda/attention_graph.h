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
    ID_WINDOW,
    ID_EFFECTS, /* room for a float for each query of each head */
    ID_DQ_SUMS, /* and, if sums are atomic, for one for each of their features */
    ID_OF_ROLE,
    IDS = ID_OF_ROLE + ROLES
};

/* All that a graph depends on. It has no padding, so it can be compared as bytes. */
struct attention_shape {
    int64_t backward, causal, atomic_sums, dtype;
    int64_t samples, heads, key_heads, positions, keys, head_size; /* positions: of queries */
    int64_t window;                                                /* 0 for none */
    int64_t pitches[ROLES]; /* elements from one position to the next; 0 for no gaps */
};

/* Builds it, and chooses its engines for a card of that compute capability, such as 90. */
void attention_graph(struct fusion_graph *graph, const struct attention_shape *shape,
                     descriptor target, int capability);

/* attention_plans.c. A shape may be run once it is ready, in a room of as many bytes. */
enum readiness { FUSED_READY, FUSED_TOO_LARGE, FUSED_DECLINED };

enum readiness fused_prepare(const struct cuda_state *state, const struct attention_shape *shape,
                             int64_t room_bytes);
void fused_run(const struct cuda_state *state, const struct attention_shape *shape, float scale,
               const struct matrix operands[ROLES], struct room room);

/* attention_tiles.c: the same for one sample, in tiles of at most `side` queries and keys. */
struct tiles {
    struct attention_shape whole;
    int64_t first_query; /* among the keys */
    int64_t side;
};

/* The next smaller side to try, or 0. */
int64_t tiles_smaller_side(const struct tiles *tiles);
enum readiness tiles_prepare(const struct cuda_state *state, const struct tiles *tiles,
                             int64_t room_bytes);
void tiles_run(const struct cuda_state *state, const struct tiles *tiles, float scale,
               const struct matrix operands[ROLES], struct room room);

/* As room_take rounds them. */
static inline int64_t floats_bytes(int64_t count)
{
    return round_up(count * (int64_t)sizeof(float), 256);
}

#endif
