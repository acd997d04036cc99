/* lookahead.h: the memory that a product will read next, dealt out in runs among the tiles that
 * come before. Each tile fetches its runs while it multiplies, so that nothing waits for memory. */
#ifndef APT_BACKEND_CPU_ISA_GEMM_LOOKAHEAD_H
#define APT_BACKEND_CPU_ISA_GEMM_LOOKAHEAD_H

#include "backend/cpu/isa/tile.h"

/* A zeroed one is empty. */
struct lookahead {
    const char *row;
    int64_t row_bytes, stride, done; /* in bytes; `done` is of this row */
    int64_t runs_left, runs_per_tile;
};

/* For the next rows of a, and for the finishing of c. */
struct lookaheads {
    struct lookahead at[2 + MOST_BESIDE_C];
    int count;
};

/* Of the first rows and columns of m, to be fetched within that many tiles. */
INLINE struct lookahead lookahead_of(struct matrix m, int64_t rows, int64_t columns, int64_t tiles)
{
    int64_t size = dtype_size(m.dtype), row_bytes = (m.transposed ? rows : columns) * size;
    int64_t runs = (m.transposed ? columns : rows) * ceil_div(row_bytes, RUN_BYTES);

    return (struct lookahead){.row = m.data,
                              .row_bytes = row_bytes,
                              .stride = m.stride * size,
                              .runs_left = runs,
                              .runs_per_tile = ceil_div(runs, tiles)};
}

/* Writes one tile's runs, or as many as there is room for, and gives their count. */
INLINE int64_t lookahead_take(struct lookahead *ahead, int64_t room, const char **runs)
{
    int64_t count = MIN(MIN(ahead->runs_per_tile, ahead->runs_left), room);

    for (int64_t i = 0; i < count; i++) {
        runs[i] = ahead->row + ahead->done;
        ahead->done += RUN_BYTES;
        if (ahead->done >= ahead->row_bytes) {
            ahead->row += ahead->stride;
            ahead->done = 0;
        }
    }
    ahead->runs_left -= count;
    return count;
}

/* Fetches one tile's runs at once. */
INLINE void lookahead_fetch(struct lookahead *ahead)
{
    const char *runs[64];
    int64_t count = lookahead_take(ahead, COUNT(runs), runs);

    for (int64_t run = 0; run < count; run++)
        fetch_run(runs[run]);
}

#endif
