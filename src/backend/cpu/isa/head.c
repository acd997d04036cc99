/* head.c: the fused head. A chunk's rows are gathered, multiplied, and scored one by one while each
 * is in the cache. */
#include "backend/head.h"

#include "backend/cpu/isa/softmax.h"

static struct workspace_size workspace(const struct call *c)
{
    struct workspace_size size = ISA(gemm_workspace)(c);

    size.bytes = head_room_of(c, CPU_HEAD_CHUNK_BYTES).bytes;
    return size;
}

static struct head_chunk start_chunks(const struct call *c)
{
    struct head_room room = head_room_of(c, CPU_HEAD_CHUNK_BYTES);
    const int32_t *targets = c->in[HEAD_TARGETS].data;
    int64_t counted = 0;

    assert(room.rows);
    for (int64_t row = 0, rows = tensor_rows(&c->in[HEAD_X]); row < rows; row++)
        if (targets[row] >= 0)
            room.rows[counted++] = (int32_t)row;
    return head_chunks_start(c, room, counted);
}

static struct tensor logits_of(const struct head_chunk *k)
{
    return (struct tensor){.data = k->room.logits.data, .dtype = k->room.logits.dtype};
}

static size_t row_bytes(struct matrix m)
{
    return (size_t)(m.stride * dtype_size(m.dtype));
}

static void cap_row(const struct head_chunk *k, int64_t i)
{
    const struct tensor logits = logits_of(k);
    float cap = k->weights.softcap, spare[2][CHUNK];

    for (int64_t first = 0; first < k->vocabulary; first += CHUNK) {
        int64_t count = MIN(CHUNK, k->vocabulary - first), at = i * k->room.logits.stride + first;
        const float *x = read_floats(&logits, at, count, spare[0]);
        float *y = begin_write(&logits, at, spare[1]);

#pragma omp simd
        for (int64_t v = 0; v < count; v++)
            y[v] = cap * fast_tanh(x[v] / cap);
        end_write(&logits, at, count, y);
    }
}

/* Computes its logits. Only a library needs the padding. False after the last. */
static bool next_chunk(const struct backend *backend, struct head_chunk *k)
{
    const struct cpu_state *state = backend->state;
    struct matrix x = matrix_of(&k->call->in[HEAD_X]);

    if (!head_chunk_advance(k, state->onednn != NULL))
        return false;
#pragma omp parallel for num_threads(threads_for(backend, k->count *x.stride)) schedule(static)
    for (int64_t i = 0; i < k->padded; i++)
        if (i < k->count)
            memcpy(matrix_at(k->room.x, i, 0), matrix_at(x, k->rows[i], 0), row_bytes(x));
        else
            memset(matrix_at(k->room.x, i, 0), 0, row_bytes(x));
    ISA(multiply)(backend, k->call, head_logits(k->call, &k->room, k->padded));
    if (k->weights.softcap > 0) {
#pragma omp parallel for num_threads(threads_for(backend, k->count * k->vocabulary)) \
    schedule(static)
        for (int64_t i = 0; i < k->count; i++)
            cap_row(k, i);
    }
    return true;
}

/* All but is_tied. */
static struct row_scores score(const struct head_chunk *k, int64_t i)
{
    int64_t at = i * k->room.logits.stride;
    const struct tensor logits = logits_of(k);

    return row_score(&logits, at, k->vocabulary, row_max(&logits, at, k->vocabulary),
                     head_target_column(k, i), k->weights);
}

static void head_scores(const struct backend *backend, const struct call *c)
{
    struct row_scores *scores = c->out[1].data;
    int64_t rows = tensor_count(&c->out[0]);

    for (int64_t row = 0; row < rows; row++)
        scores[row] = (struct row_scores){.sum = 1};
    for (struct head_chunk k = start_chunks(c); next_chunk(backend, &k);) {
#pragma omp parallel for num_threads(threads_for(backend, k.count *k.vocabulary)) schedule(static)
        for (int64_t i = 0; i < k.count; i++) {
            const struct tensor logits = logits_of(&k);
            struct row_scores s = score(&k, i);

            s.is_tied = row_reaches(&logits, i * k.room.logits.stride,
                                    MIN(head_target_column(&k, i), k.vocabulary), s.max);
            scores[k.rows[i]] = s;
        }
    }
    for (int64_t row = 0; row < rows; row++)
        ((float *)c->out[0].data)[row] = scores[row].max;
}

/* A sweep finds the row's sums, and writes them. */
static struct row_gradient gradient_of_row(const struct head_chunk *k, int64_t i)
{
    const struct call *c = k->call;
    const struct tensor *sums = HEAD_OUTPUT(c, sums), *maxima = HEAD_OUTPUT(c, max);
    int64_t row = k->rows[i];

    if (!sums) {
        const float *dsums = (const float *)c->in[HEAD_DSUMS].data + 2 * row;

        return row_gradient_from(k->weights, ((const float *)c->in[HEAD_MAX].data)[row], dsums[0],
                                 dsums[1], head_target_column(k, i));
    }

    struct row_scores s = score(k, i);
    double share = *(const float *)c->in[HEAD_DLOSS].data * head_target_weight(c);
    ((float *)sums->data)[2 * row] = s.sum;
    ((float *)sums->data)[2 * row + 1] = target_mean(k->weights, s, s.max);
    if (maxima)
        ((float *)maxima->data)[row] = s.max;
    return row_gradient_from(k->weights, s.max,
                             (float)(share * loss_slope(k->weights, s.max, s.sum) / s.sum),
                             (float)-share, head_target_column(k, i));
}

static void differentiate(const struct backend *backend, const struct head_chunk *k)
{
    const struct tensor logits = logits_of(k);

#pragma omp parallel for num_threads(threads_for(backend, k->count * k->vocabulary)) \
    schedule(static)
    for (int64_t i = 0; i < k->padded; i++)
        if (i < k->count)
            row_differentiate(&logits, i * k->room.logits.stride, k->vocabulary,
                              gradient_of_row(k, i), &logits);
        else
            memset(matrix_at(k->room.logits, i, 0), 0, row_bytes(k->room.logits));
}

static void add_bias_grad(const struct backend *backend, const struct head_chunk *k, float *dbias)
{
    const struct tensor logits = logits_of(k);

#pragma omp parallel for num_threads(threads_for(backend, k->count * k->vocabulary)) \
    schedule(static)
    for (int64_t first = 0; first < k->vocabulary; first += CHUNK) {
        int64_t count = MIN(CHUNK, k->vocabulary - first);
        float spare[CHUNK];

        for (int64_t i = 0; i < k->count; i++)
            add_floats(dbias + first,
                       read_floats(&logits, i * k->room.logits.stride + first, count, spare),
                       count);
    }
}

static void write_input_grad(const struct backend *backend, const struct head_chunk *k,
                             struct matrix dx)
{
    ISA(multiply)(backend, k->call, head_input_grad(k->call, &k->room, k->padded));
#pragma omp parallel for num_threads(threads_for(backend, k->count *dx.stride)) schedule(static)
    for (int64_t i = 0; i < k->count; i++)
        memcpy(matrix_at(dx, k->rows[i], 0), matrix_at(k->room.dx, i, 0), row_bytes(dx));
}

static void clear(const struct tensor *t)
{
    if (t)
        memset(t->data, 0, (size_t)tensor_bytes(t));
}

static void head_grad(const struct backend *backend, const struct call *c)
{
    const struct tensor *dweight = HEAD_OUTPUT(c, dweight), *dx = HEAD_OUTPUT(c, dx);
    const struct tensor *dbias = HEAD_OUTPUT(c, dbias), *sums = HEAD_OUTPUT(c, sums);
    struct head_chunk k = start_chunks(c);
    bool adds = c->accumulate;

    clear(dbias);
    clear(HEAD_OUTPUT(c, max));
    if (k.left < tensor_rows(&c->in[HEAD_X]))
        clear(dx);
    for (int64_t i = 0, count = sums ? tensor_count(sums) : 0; i < count; i++)
        ((float *)sums->data)[i] = i % 2 ? 0.0F : 1.0F;
    for (; next_chunk(backend, &k); adds = true) {
        differentiate(backend, &k);
        if (dx)
            write_input_grad(backend, &k, matrix_of(dx));
        if (dweight)
            ISA(multiply)(backend, c, head_weight_grad(c, &k.room, k.padded, adds));
        if (dbias)
            add_bias_grad(backend, &k, dbias->data);
    }
    if (!adds)
        clear(dweight);
}

const struct kernel ISA(head)[] = {
    {.op = &op_head_scores, .run = head_scores, .workspace = workspace},
    {.op = &op_head_grad, .run = head_grad, .workspace = workspace},
    {.op = &op_head_sweep, .run = head_grad, .workspace = workspace},
    {0},
};
