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

static void insert_in_order(int64_t *list, int64_t count, int64_t value)
{
    for (; count > 0 && list[count - 1] > value; count--)
        list[count] = list[count - 1];
    list[count] = value;
}

struct sorted_picks ISA(sort_picks)(const struct call *c, struct carving *room)
{
    const struct pick_groups groups = pick_groups_of(c);
    int64_t held = range_size(groups.held), group;
    int64_t *starts = carve(room, (held + 2) * (int64_t)sizeof *starts);
    int64_t *sources = carve(room, most_rows(&groups) * (int64_t)sizeof *sources);
    int64_t *rows = carve(room, groups.tokens * groups.top * (int64_t)sizeof *rows);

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
            for (int64_t j = 0; j < groups.top; j++) {
                group = held_group(&groups, token, j);

                int64_t row = group >= 0 ? starts[group + 1]++ : -1;
                if (row >= 0)
                    sources[row] = token * groups.top + j;
                insert_in_order(rows + token * groups.top, j, row);
            }
    }
    return (struct sorted_picks){
        .groups = groups, .starts = starts, .sources = sources, .rows = rows};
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

struct matrix ISA(carve_sums)(const struct tensor *result, struct carving *room)
{
    struct matrix sums = {
        .data = result->data, .dtype = result->dtype, .stride = tensor_width(result)};

    return sums.dtype == type_of_sums(result)
               ? sums
               : carve_matrix(room, tensor_rows(result), sums.stride, DTYPE_F32);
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

static void add_row(struct matrix from, int64_t row, const struct adder *adder, struct matrix sums,
                    int64_t token)
{
    const struct tensor all = {.data = from.data, .dtype = from.dtype};
    float spare[CHUNK];

    for (int64_t first = 0; first < sums.stride; first += CHUNK) {
        int64_t count = MIN(CHUNK, sums.stride - first);
        void *to = matrix_at(sums, token, first);

        if (from.dtype == DTYPE_EXACT)
            add_integers(to, matrix_at(from, row, first), count);
        else
            add_terms(adder, to, read_floats(&all, row * from.stride + first, count, spare), count);
    }
}

void ISA(add_to_tokens)(const struct backend *backend, const struct sorted_picks *sorted,
                        struct range rows, struct matrix from, const struct adder *adder,
                        struct matrix sums)
{
    int64_t top = sorted->groups.top;

#pragma omp parallel for num_threads(threads_for(backend, range_size(rows) * sums.stride)) \
    schedule(dynamic, 16)
    for (int64_t token = 0; token < sorted->groups.tokens; token++)
        for (int64_t j = 0; j < top; j++) {
            int64_t row = sorted->rows[token * top + j];

            if (row >= rows.begin && row < rows.end)
                add_row(from, row - rows.begin, adder, sums, token);
        }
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

    ISA(gather_tokens)
    (backend, &sorted, all_rows(&sorted), &c->in[DISPATCH_DATA], matrix_of(&c->out[0]));
}

static void sum_tokens(const struct backend *backend, const struct call *c)
{
    struct carving room = {.memory = c->workspace};
    struct sorted_picks sorted = ISA(sort_picks)(c, &room);
    struct matrix sums = ISA(carve_sums)(&c->out[0], &room);

    ISA(clear_sums)(backend, &c->out[0], sums.data);
    ISA(add_to_tokens)
    (backend, &sorted, all_rows(&sorted), matrix_of(&c->in[DISPATCH_DATA]), &(struct adder){0},
     sums);
    ISA(round_sums)(backend, &c->out[0], sums.data);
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
