/* matmul.c: a batch of products. Threads take whole ones, or if those are few a share of their
 * rows.
 */
#include "ops/general/matmul.h"

#include "backend/cpu/isa/gemm/gemm.h"
#include "backend/loops.h"

static void matmul(const struct backend *backend, const struct call *c)
{
    const struct product_loops p = loops_of_matmul(c);
    const struct offsets start = {0};

    if (p.kept.size == 0)
        return;
    if (p.kept.size == 1) {
        for (int64_t step = 0; step < p.summed.size; step++)
            ISA(multiply)(backend, c, product_at(&p, nest_step(&p.summed, step, start), step == 0));
        return;
    }

    int threads = threads_for(backend, tensor_count(&c->in[0]) + tensor_count(&c->out[0]));
    int64_t parts = ceil_div(threads, p.kept.size);
    int64_t tile = engine_for(backend->state, &p.first).tile_rows;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (int64_t index = 0; index < p.kept.size * parts; index++) {
        struct offsets at = nest_step(&p.kept, index / parts, start);
        struct rectangle own = {.rows = piece_in_tiles(p.first.m, tile, parts, index % parts),
                                .columns = {0, p.first.n}};

        for (int64_t step = 0; step < p.summed.size; step++) {
            struct product product = product_at(&p, nest_step(&p.summed, step, at), step == 0);

            ISA(gemm_part)(backend->state, &product, own, own_workspace(c));
        }
    }
}

const struct kernel ISA(matmul)[] = {
    {.op = &op_matmul, .run = matmul, .workspace = ISA(gemm_workspace)},
    {0},
};
