/* rows.c: a counting sort, and the kernels on both sides of an all-to-all. */
#include "backend/cpu/isa/experts/rows.h"

#include "backend/cpu/isa/exact/sums.h"

/* Among the held groups; -1 if none gets a row for the pick. */
static int64_t held_group(const struct pick_groups *groups, int64_t token, int64_t j)
{
    int64_t group = group_of_pick(groups, token, j);

    return group >= groups->held.begin && group < groups->held.end ? group - groups->held.begin
                                                                   : -1;
}

struct sorted_picks ISA(sort_picks)(const struct call *c, struct carving *room)
{
    const struct pick_groups groups = pick_groups_of(c);
    int64_t held = range_size(groups.held), group;
    int64_t *starts = carve(room, (held + 2) * (int64_t)sizeof *starts);
    int64_t *sources = carve(room, most_rows(&groups) * (int64_t)sizeof *sources);

    /* A group's count goes two places on, so that filling it moves its start to the next one's. */
    if (room->memory) {
        memset(starts, 0, (size_t)(held + 2) * sizeof *starts);
        for (int64_t token = 0; token < groups.tokens; token++)
            for (int64_t j = 0; j < groups.top; j++)
                if ((group = held_group(&groups, token, j)) >= 0)
                    starts[group + 2]++;
        for (group = 0; group < held; group++)
            starts[group + 2] += starts[group + 1];
        for (int64_t token = 0; token < groups.tokens; token++)
            for (int64_t j = 0; j < groups.top; j++)
                if ((group = held_group(&groups, token, j)) >= 0)
                    sources[starts[group + 1]++] = token * groups.top + j;
    }
    return (struct sorted_picks){.groups = groups, .starts = starts, .sources = sources};
}

void ISA(gather_tokens)(const struct backend *backend, const struct sorted_picks *sorted,
                        struct range rows, const struct tensor *tokens, struct matrix to)
{
    enum { ROWS_AHEAD = 2 };
    int64_t width = tensor_width(tokens);

#pragma omp parallel for num_threads(threads_for(backend, range_size(rows) * width)) \
    schedule(static)
    for (int64_t row = rows.begin; row < rows.end; row++) {
        if (row + ROWS_AHEAD < rows.end)
            prefetch(tokens->data, tokens->dtype, token_of_row(sorted, row + ROWS_AHEAD) * width,
                     MIN(width, CHUNK));
        memcpy(matrix_at(to, row - rows.begin, 0),
               element_at(tokens->data, tokens->dtype, token_of_row(sorted, row) * width),
               (size_t)(width * dtype_size(tokens->dtype)));
    }
}

void *ISA(carve_sums)(const struct tensor *result, struct carving *room)
{
    return result->dtype == type_of_sums(result)
               ? result->data
               : carve(room, tensor_count(result) * (int64_t)sizeof(float));
}

void ISA(clear_sums)(const struct backend *backend, const struct tensor *result, void *sums)
{
    int64_t count = tensor_count(result);
    enum dtype dtype = type_of_sums(result);

#pragma omp parallel for num_threads(threads_for(backend, count)) schedule(static)
    for (int64_t at = 0; at < count; at += CHUNK)
        zero_sums(dtype, element_at(sums, dtype, at), MIN(CHUNK, count - at));
}

void ISA(round_sums)(const struct backend *backend, const struct tensor *result, const float *sums)
{
    int64_t count = result->dtype == type_of_sums(result) ? 0 : tensor_count(result);

#pragma omp parallel for num_threads(threads_for(backend, count)) schedule(static)
    for (int64_t at = 0; at < count; at += CHUNK)
        end_write(result, at, MIN(CHUNK, count - at), sums + at);
}

static struct workspace_size dispatch_workspace(const struct call *c)
{
    struct carving room = {0};

    ISA(sort_picks)(c, &room);
    if (c->node->op == &op_sum_tokens)
        ISA(carve_sums)(&c->out[0], &room);
    return (struct workspace_size){.bytes = room.bytes};
}

static void pack_tokens(const struct backend *backend, const struct call *c)
{
    struct sorted_picks sorted = ISA(sort_picks)(c, &(struct carving){.memory = c->workspace});
    struct range all = {0, sorted.starts[range_size(sorted.groups.held)]};

    ISA(gather_tokens)(backend, &sorted, all, &c->in[DISPATCH_DATA], matrix_of(&c->out[0]));
}

static void sum_tokens(const struct backend *backend, const struct call *c)
{
    struct carving room = {.memory = c->workspace};
    struct sorted_picks sorted = ISA(sort_picks)(c, &room);
    const struct tensor *rows = &c->in[DISPATCH_DATA];
    enum dtype dtype = type_of_sums(&c->out[0]);
    void *sums = ISA(carve_sums)(&c->out[0], &room);
    int64_t width = tensor_width(&c->out[0]);

    ISA(clear_sums)(backend, &c->out[0], sums);
#pragma omp parallel num_threads(threads_for(backend, tensor_count(&c->out[0])))
    for (int64_t group = 0; group < range_size(sorted.groups.held); group++) {
        float spare[CHUNK];

#pragma omp for schedule(static)
        for (int64_t row = sorted.starts[group]; row < sorted.starts[group + 1]; row++)
            for (int64_t d = 0; d < width; d += CHUNK) {
                int64_t at = row * width + d, count = MIN(CHUNK, width - d);
                void *to = element_at(sums, dtype, token_of_row(&sorted, row) * width + d);

                if (dtype == DTYPE_EXACT)
                    add_integers(to, (const int64_t *)rows->data + at, count);
                else
                    add_floats(to, read_floats(rows, at, count, spare), count);
            }
    }
    ISA(round_sums)(backend, &c->out[0], sums);
}

static void count_tokens(const struct backend *backend, const struct call *c)
{
    const struct pick_groups groups = pick_groups_of(c);
    int64_t samples = tensor_dim(&c->in[DISPATCH_PICKS], 0), each = groups.tokens / MAX(samples, 1);

#pragma omp parallel for num_threads(threads_for(backend, groups.tokens *groups.top))
    for (int64_t from = 0; from < groups.count; from++) {
        struct range own = even_piece(samples, groups.count, from);
        int32_t *counts = (int32_t *)c->out[0].data + from * groups.count, group;

        memset(counts, 0, (size_t)groups.count * sizeof *counts);
        for (int64_t token = own.begin * each; token < own.end * each; token++)
            for (int64_t j = 0; j < groups.top; j++)
                if ((group = group_of_pick(&groups, token, j)) >= 0)
                    counts[group]++;
    }
}

const struct kernel ISA(dispatch)[] = {
    {.op = &op_pack_tokens, .run = pack_tokens, .workspace = dispatch_workspace},
    {.op = &op_sum_tokens, .run = sum_tokens, .workspace = dispatch_workspace},
    {.op = &op_count_tokens, .run = count_tokens},
    {0},
};
