/* gemm_threads.c: shares a matrix product among threads.
 *
 * Each thread has a rectangle of c, and needs no barrier. Cores that are shared, or of two kinds,
 * differ in speed, so the last slices of each rectangle go to whichever thread is free first. */
#include "backend/cpu/isa/gemm.h"

enum {
    LEAST_PARALLEL_PRODUCT = 1 << 16, /* multiplications */
    LEAST_SLICED_SIDE = 256,          /* a shorter one's slices would not repay their packing */
    SPARE_SLICES = 2,
    SLICES_IN_A_SIDE = 8,
};

struct grid {
    int rows, columns;
};

/* The squarest rectangles read and pack the least. */
static struct grid best_grid(const struct product *p, int threads)
{
    struct grid best = {threads, 1};

    for (struct grid g = {1, 2}; g.columns <= threads; g.columns++) {
        g.rows = threads / g.columns;
        if (g.rows > 0 && g.rows * g.columns == threads &&
            p->m / g.rows + p->n / g.columns < p->m / best.rows + p->n / best.columns)
            best = g;
    }
    return best;
}

/* Slice 0 is all of the side but the spare slices, which count from 1 and may be empty. */
static struct range slice_of_side(struct range side, int64_t tile, int slice)
{
    struct range piece = piece_in_tiles(range_size(side), tile, SLICES_IN_A_SIDE,
                                        SLICES_IN_A_SIDE - 1 - SPARE_SLICES + slice);

    if (range_size(side) < LEAST_SLICED_SIDE)
        return slice == 0 ? side : (struct range){0, 0};
    return (struct range){side.begin + (slice == 0 ? 0 : piece.begin), side.begin + piece.end};
}

/* A cut between rows packs b once more. One between columns packs a once more, or only reads it,
 * which is counted at half. */
static struct rectangle slice_of(const struct product *p, struct grid grid, int owner, int slice)
{
    struct rectangle r = {piece_in_tiles(p->m, TILE_ROWS, grid.rows, owner / grid.columns),
                          piece_in_tiles(p->n, TILE_COLUMNS, grid.columns, owner % grid.columns)};

    if (range_size(r.rows) > range_size(r.columns) * (reads_a_in_place(p) ? 2 : 1))
        r.rows = slice_of_side(r.rows, TILE_ROWS, slice);
    else
        r.columns = slice_of_side(r.columns, TILE_COLUMNS, slice);
    return r;
}

void ISA(gemm)(const struct backend *backend, const struct call *call, const struct product *p)
{
    if (backend->threads == 1 ||
        (double)p->m * (double)p->n * (double)p->k < LEAST_PARALLEL_PRODUCT) {
        ISA(gemm_part)(p, (struct rectangle){{0, p->m}, {0, p->n}}, workspace_of(call, 0));
        return;
    }
#pragma omp parallel num_threads(backend->threads)
    {
        int thread = omp_get_thread_num(), threads = omp_get_num_threads();
        struct grid grid = best_grid(p, threads);
        float *workspace = workspace_of(call, thread);

        ISA(gemm_part)(p, slice_of(p, grid, thread, 0), workspace);
#pragma omp for collapse(2) schedule(dynamic) nowait
        for (int slice = 1; slice <= SPARE_SLICES; slice++)
            for (int owner = 0; owner < threads; owner++)
                ISA(gemm_part)(p, slice_of(p, grid, owner, slice), workspace);
    }
}
