/* threads.c: shares a matrix product among threads.
 *
 * Each thread has a rectangle of c, and needs no barrier. Cores that are shared, or of two kinds,
 * differ in speed, so the last slices of each rectangle go to whichever thread is free first. */
#include <math.h>

#include "backend/cpu/isa/gemm/gemm.h"

enum {
    LEAST_PARALLEL_PRODUCT = 1 << 16, /* multiplications */
    SPARE_SLICES = 2,
    SLICES_IN_A_SIDE = 8,
};

static const double MOST_SLICING_COST = 1.1; /* beside the whole rectangle's */

enum slicing { UNSLICED, SLICED_ROWS, SLICED_COLUMNS };

struct sharing {
    const struct engine *engine;
    const struct product *p;
    int rows, columns; /* of the grid of rectangles */
    enum slicing slicing;
};

/* Slice 0 is all of the side but the spare slices, which count from 1 and may be empty. */
static struct range slice_of_side(struct range side, int64_t tile, int slice)
{
    struct range piece = piece_in_tiles(range_size(side), tile, SLICES_IN_A_SIDE,
                                        SLICES_IN_A_SIDE - 1 - SPARE_SLICES + slice);

    return (struct range){side.begin + (slice == 0 ? 0 : piece.begin), side.begin + piece.end};
}

static struct rectangle slice_of(const struct sharing *s, int owner, int slice)
{
    struct rectangle r = {
        .rows = piece_in_tiles(s->p->m, s->engine->tile_rows, s->rows, owner / s->columns),
        .columns =
            piece_in_tiles(s->p->n, s->engine->tile_columns, s->columns, owner % s->columns)};

    if (s->slicing == SLICED_ROWS)
        r.rows = slice_of_side(r.rows, s->engine->tile_rows, slice);
    if (s->slicing == SLICED_COLUMNS)
        r.columns = slice_of_side(r.columns, s->engine->tile_columns, slice);
    return r;
}

/* For each k, of the first rectangle, which is the largest. Infinite if a slice would be empty. */
static double cycles_of(const struct sharing *s)
{
    const struct engine *engine = s->engine;
    int64_t block_columns = engine->block_elements / engine->most_depth;
    double cycles = 0;

    for (int slice = 0; slice <= (s->slicing ? SPARE_SLICES : 0); slice++) {
        struct rectangle r = slice_of(s, 0, slice);
        double m = (double)range_size(r.rows), n = (double)range_size(r.columns);
        double blocks = (double)ceil_div(range_size(r.columns), block_columns);

        if (m * n == 0)
            return INFINITY;
        cycles += m * n * engine->multiply_cost + m * blocks * engine->a_cost + n * engine->b_cost;
    }
    return cycles;
}

static struct sharing cheaper(struct sharing a, struct sharing b)
{
    return cycles_of(&b) < cycles_of(&a) ? b : a;
}

static struct sharing best_sharing(const struct engine *engine, const struct product *p,
                                   int threads)
{
    struct sharing best = {.engine = engine, .p = p, .rows = threads, .columns = 1}, other = best;

    for (other.columns = 2; other.columns <= threads; other.columns++) {
        other.rows = threads / other.columns;
        if (other.rows * other.columns == threads)
            best = cheaper(best, other);
    }

    struct sharing by_rows = best, by_columns = best;
    by_rows.slicing = SLICED_ROWS;
    by_columns.slicing = SLICED_COLUMNS;

    struct sharing sliced = cheaper(by_rows, by_columns);
    return cycles_of(&sliced) <= MOST_SLICING_COST * cycles_of(&best) ? sliced : best;
}

static void multiply_part(const struct cpu_state *state, const struct call *call,
                          const struct product *p, struct rectangle part, float *workspace)
{
    if (state->is_exact)
        ISA(exact_gemm_part)(call, p, part, workspace);
    else
        ISA(gemm_part)(state, p, part, workspace);
}

void ISA(gemm)(const struct backend *backend, const struct call *call, const struct product *p)
{
    const struct cpu_state *state = backend->state;

    if (backend->threads == 1 ||
        (double)p->m * (double)p->n * (double)p->k < LEAST_PARALLEL_PRODUCT) {
        multiply_part(state, call, p, (struct rectangle){{0, p->m}, {0, p->n}},
                      workspace_of(call, 0));
        return;
    }
#pragma omp parallel num_threads(backend->threads)
    {
        int thread = omp_get_thread_num(), threads = omp_get_num_threads();
        const struct engine engine = engine_for(state, p);
        struct sharing sharing = best_sharing(&engine, p, threads);
        int spare_slices = sharing.slicing ? SPARE_SLICES : 0;
        float *workspace = workspace_of(call, thread);

        multiply_part(state, call, p, slice_of(&sharing, thread, 0), workspace);
#pragma omp for collapse(2) schedule(dynamic) nowait
        for (int slice = 1; slice <= spare_slices; slice++)
            for (int owner = 0; owner < threads; owner++)
                multiply_part(state, call, p, slice_of(&sharing, owner, slice), workspace);
    }
}
