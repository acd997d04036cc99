/* tables.cu: embeddings and positions, and their gradients. */
#include "backend/cuda/kernels/reductions.cuh"
#include "ops/embedding.h"
#include "ops/positions/position.h"

CUDA_KERNEL(embedding)
{
    const int32_t *ids = (const int32_t *)c->in[0].data;
    matrix table = matrix_of(&c->in[1]), out = matrix_of(&c->out[0]);
    range held = c->in[1].box.at[0];

    for_chunks(
        state_of(backend)->stream, tensor_count(&c->in[0]), tensor_width(&c->in[1]),
        [=] __device__(chunk k) {
            int64_t id = ids[k.row];
            bool is_held = id >= held.begin && id < held.end;

            store(out, k, is_held ? load(table, {id - held.begin, k.column, k.count}) : floats{});
        });
}

/* An entry of the tokens, sorted by id and then by place. */
struct sorted_token {
    int32_t token;
    int32_t run; /* at an id's first entry, how many it has; 0 at the others */
};

static_assert(sizeof(sorted_token) == 2 * sizeof(int32_t), "as workspaces.c counts it");

/* Sorting takes the square of the tokens' number, so they are sorted, and added, by windows. */
constexpr int64_t TOKEN_WINDOW = 4096;

/* A team finds its token's entry by counting those before it. Tokens count from the window's first.
 */
static void sort_tokens(cudaStream_t stream, const int32_t *all_ids, int64_t total,
                        sorted_token *sorted)
{
    for_rows(stream, total, MIN(total, WARP * LANES), [=] __device__(team t) {
        int64_t first = t.width ? t.row / TOKEN_WINDOW * TOKEN_WINDOW : 0;
        const int32_t *ids = all_ids + first;
        int count = (int)MIN(total - first, (int64_t)TOKEN_WINDOW), own = (int)(t.row - first);
        int id = t.width ? ids[own] : 0, lower = 0, equal = 0, earlier = 0;

        for (int other = t.member; other < count; other += t.size) {
            lower += ids[other] < id;
            equal += ids[other] == id;
            earlier += ids[other] == id && other < own;
        }

        values<3> all = t.sums<3>({(float)lower, (float)equal, (float)earlier});
        if (t.leads)
            sorted[first + (int)(all.at[0] + all.at[2])] = {own,
                                                            all.at[2] == 0 ? (int)all.at[1] : 0};
    });
}

/* An id's first entry sums its run, so no two threads write one row. */
static void add_to_rows(const backend *backend, const call *c, const tensor *all_ids,
                        const tensor *all_dy)
{
    const cuda_state *state = state_of(backend);
    sorted_token *sorted = (sorted_token *)c->workspace;
    matrix table = matrix_of(&c->out[0]);
    range held = c->out[0].box.at[0];

    if (!c->accumulate)
        CUDA(cudaMemsetAsync(table.data, 0, (size_t)tensor_bytes(&c->out[0]), state->stream));
    sort_tokens(state->stream, (const int32_t *)all_ids->data, tensor_count(all_ids), sorted);
    for (int64_t first = 0; first < tensor_count(all_ids); first += TOKEN_WINDOW) {
        int64_t count = MIN(TOKEN_WINDOW, tensor_count(all_ids) - first);
        const int32_t *ids = (const int32_t *)all_ids->data + first;
        matrix dy = matrix_from(matrix_of(all_dy), first, 0);

        for_chunks(state->stream, count, tensor_width(&c->out[0]), {dy}, [=] __device__(chunk k) {
            const sorted_token *entries = sorted + first + k.row;
            int64_t id = ids[entries->token];

            if (!entries->run || id < held.begin || id >= held.end)
                return;

            chunk row = {id - held.begin, k.column, k.count};
            floats sum = {};
#pragma unroll 8
            for (int i = 0; i < entries->run; i++) {
                k.row = entries[i].token;
                sum = sum + load(dy, k);
            }
            store(table, row, load(table, row) + sum);
        });
    }
}

CUDA_KERNEL(embedding_grad)
{
    add_to_rows(backend, c, &c->in[0], &c->in[1]);
}

/* A sample's positions are taken as one row, and so are the table's rows for them. */
static matrix by_sample(const tensor *t)
{
    return {t->data, t->dtype, tensor_dim(t, 1) * tensor_width(t), false};
}

static tensor rows_for(const tensor *table, const tensor *x)
{
    tensor rows = *table;

    rows.data = matrix_from(matrix_of(table), x->box.at[1].begin, 0).data;
    rows.box.at[0] = x->box.at[1];
    return rows;
}

CUDA_KERNEL(position)
{
    const int32_t *positions = (const int32_t *)c->in[2].data;
    matrix x = matrix_of(&c->in[0]), table = matrix_of(&c->in[1]), out = matrix_of(&c->out[0]);
    int64_t first = c->in[0].box.at[1].begin, length = tensor_dim(&c->in[0], 1);

    for_chunks(state_of(backend)->stream, tensor_rows(&c->in[0]), tensor_width(&c->in[0]),
               [=] __device__(chunk k) {
                   int64_t entry = positions ? positions[k.row]
                                             : first + k.row - quotient(k.row, length) * length;

                   store(out, k, load(x, k) + load(table, {entry, k.column, k.count}));
               });
}

CUDA_KERNEL(position_grad)
{
    const cuda_state *state = state_of(backend);

    if (c->in[1].shape) {
        add_to_rows(backend, c, &c->in[1], &c->in[0]);
        return;
    }
    if (!c->accumulate)
        CUDA(cudaMemsetAsync(c->out[0].data, 0, (size_t)tensor_bytes(&c->out[0]), state->stream));

    tensor used = rows_for(&c->out[0], &c->in[0]);
    sum_columns(state, &used, c->accumulate, tensor_dim(&c->in[0], 0), by_sample(&c->in[0]));
}

const struct kernel cuda_tables[] = {
    {.op = &op_embedding, .run = embedding},
    {.op = &op_embedding_grad, .run = embedding_grad},
    {.op = &op_position, .run = position},
    {.op = &op_position_grad, .run = position_grad},
    {},
};
