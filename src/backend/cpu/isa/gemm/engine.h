/* engine.h: the ways to multiply a few rows of a by a packed block of b. Every instruction set has
 * its vectors (group.c), and AVX-512 may have AMX beside them (../amx/). */
#ifndef APT_BACKEND_CPU_ISA_GEMM_ENGINE_H
#define APT_BACKEND_CPU_ISA_GEMM_ENGINE_H

#include "backend/cpu/isa/gemm/lookahead.h"

/* A thread's room for what an engine packs. */
enum { BLOCK_BYTES = 2 * MIB, GROUP_BYTES = 96 * 1024 };

/* Rows of a, in whole tiles. For vectors, word k of row i of tile t is at t * tile + i * row +
 * k * step. AMX has one layout, and needs only the data. */
struct group {
    const float *data;
    int64_t tile, row, step;
    bool in_pairs;
};

struct engine {
    int64_t tile_rows, tile_columns, group_rows;
    /* Of a block, in elements. They are the same for every cache, since they order the sums. */
    int64_t most_depth, depth_multiple;
    int64_t block_elements; /* the most that the cache keeps */
    /* In cycles: of a multiplication, and to make an element of a or of b ready. */
    double multiply_cost, a_cost, b_cost;

    void (*pack_block)(const struct product *p, float *panels);
    /* The rows of a transposed a are added to `row_sums`, if it is set. */
    struct group (*pack_group)(const struct product *p, float *spare, float *row_sums);
    /* p's c, bias and addend are fp32. Its columns start `first` into the block. */
    void (*multiply_group)(const struct product *p, struct group a, const float *panels,
                           int64_t first, struct lookaheads *ahead);
    void (*start)(void), (*finish)(void); /* around a thread's calls; may be NULL */
};

struct engine ISA(vector_engine)(const struct cpu_state *state, const struct product *p);
bool amx_takes(const struct product *p);
struct engine amx_engine(const struct cpu_state *state, const struct product *p);

/* Of a whole product, so that its bits do not depend on how threads share it. */
INLINE struct engine engine_for(const struct cpu_state *state, const struct product *p)
{
#if defined BUILD_AVX512 && defined HAVE_AMX
    if (state->uses_amx && amx_takes(p))
        return amx_engine(state, p);
#endif
    return ISA(vector_engine)(state, p);
}

#endif
