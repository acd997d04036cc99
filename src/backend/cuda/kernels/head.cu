/* head.cu: the fused head. The host knows how many rows have a target, which sizes the products,
 * and the GPU lists them. */
#include <float.h>

#include "backend/cuda/kernels/reductions.cuh"
#include "backend/head.h"

extern "C" {
#include "backend/cuda/products.h"
}

static bool all_have_targets(const call *c)
{
    return c->in[HEAD_TARGETS].counted == tensor_rows(&c->in[HEAD_X]);
}

/* A thread counts a run of rows, and then lists that run after all before it. */
static void list_rows(cudaStream_t stream, const int32_t *targets, int64_t rows, int32_t *list)
{
    constexpr int64_t RUN = 128;
    int32_t *counts = list + rows;

    for_each(stream, ceil_div(rows, RUN), [=] __device__(int64_t run) {
        int32_t count = 0;

        for (int64_t row = run * RUN; row < MIN((run + 1) * RUN, rows); row++)
            count += targets[row] >= 0;
        counts[run] = count;
    });
    for_each(stream, ceil_div(rows, RUN), [=] __device__(int64_t run) {
        int32_t *next = list;

        for (int64_t earlier = 0; earlier < run; earlier++)
            next += counts[earlier];
        for (int64_t row = run * RUN; row < MIN((run + 1) * RUN, rows); row++)
            if (targets[row] >= 0)
                *next++ = (int32_t)row;
    });
}

static head_chunk start_chunks(const cuda_state *state, const call *c)
{
    head_chunk h =
        head_chunks_start(c, head_room_of(c, GPU_HEAD_CHUNK_BYTES), c->in[HEAD_TARGETS].counted);
    int32_t *list = h.room.rows;

    if (all_have_targets(c))
        for_each(state->stream, h.left, [=] __device__(int64_t row) { list[row] = (int32_t)row; });
    else
        list_rows(state->stream, h.targets, tensor_rows(&c->in[HEAD_X]), list);
    return h;
}

/* The chunk's rows of t, if a product can take them where they lie; else absent. */
static matrix rows_in_place(const call *c, const head_chunk &h, const tensor *t)
{
    if (!all_have_targets(c) || h.count < h.padded || t->dtype != h.room.logits.dtype)
        return {};
    return matrix_from(matrix_of(t), h.rows - h.room.rows, 0);
}

/* Gives where the chunk's rows of x are, with their padding. */
static matrix gather_rows(cudaStream_t stream, const call *c, head_chunk h)
{
    matrix x = matrix_of(&c->in[HEAD_X]), in_place = rows_in_place(c, h, &c->in[HEAD_X]);
    matrix gathered = head_room_of(c, GPU_HEAD_CHUNK_BYTES).x;

    if (in_place.data)
        return in_place;
    for_chunks(stream, h.padded, x.stride, [=] __device__(chunk k) {
        store(gathered, k,
              k.row < h.count ? load(x, chunk{h.rows[k.row], k.column, k.count}) : floats{});
    });
    return gathered;
}

/* Computes its logits. False after the last. */
static bool next_chunk(const cuda_state *state, const call *c, head_chunk *next)
{
    if (!head_chunk_advance(next, true))
        return false;
    next->room.x = gather_rows(state->stream, c, *next);

    const head_chunk h = *next;
    cuda_multiply_any_size(state, head_logits(c, &h.room, h.padded));
    if (h.weights.softcap > 0)
        for_chunks(state->stream, h.count, h.vocabulary, {h.room.logits}, [=] __device__(chunk k) {
            floats z = load(h.room.logits, k) * (1 / h.weights.softcap);

            EACH_LANE (i)
                z.at[i] = tanhf(z.at[i]) * h.weights.softcap;
            store(h.room.logits, k, z);
        });
    return true;
}

/* All but is_tied, in one pass: a thread's sum is scaled down as its maximum grows. All of a
 * block's threads call it. Only those of a real row may use the result. */
DEVICE row_scores score(const head_chunk &h, const team &t, int64_t target)
{
    float max = -INFINITY, base = -FLT_MAX, sum = 0, picked = 0, total = 0;

    t.each([&](chunk k) {
        floats z = load(h.room.logits, k), powers;

        EACH_LANE (i)
            max = i < k.count ? fmaxf(max, z.at[i]) : max;
        if (max > base) {
            sum *= __expf(base - max);
            base = max;
        }
        EACH_LANE (i)
            powers.at[i] = __expf(z.at[i] - base);
        sum += sum_of(powers, k);
        total += sum_of(z);
        if ((uint64_t)(target - k.column) < (uint64_t)k.count)
            picked = get(h.room.logits, k.row, target);
    });
    max = t.max(max);

    values<3> sums = t.sums<3>({sum > 0 ? sum * __expf(base - max) : sum, picked, total});
    bool smooths = h.weights.on_each > 0;
    return {.max = max,
            .sum = sums.at[0],
            .picked = sums.at[1],
            .is_held = (float)(target >= 0 && target < h.vocabulary),
            .is_tied = 0,
            .total = smooths ? sums.at[2] : 0,
            .count = smooths ? (float)h.vocabulary : 0};
}

DEVICE int64_t target_of(const head_chunk &h, const team &t)
{
    return t.row < h.count ? head_target_column(&h, t.row) : -1;
}

CUDA_KERNEL(head_scores)
{
    const cuda_state *state = state_of(backend);
    float *maxima = (float *)c->out[0].data;
    row_scores *scores = (row_scores *)c->out[1].data;

    for_each(state->stream, tensor_count(&c->out[0]), [=] __device__(int64_t row) {
        maxima[row] = 0;
        scores[row] = {0, 1, 0, 0, 0, 0, 0};
    });
    for (head_chunk h = start_chunks(state, c); next_chunk(state, c, &h);)
        for_rows(state->stream, h.count, h.vocabulary, {h.room.logits}, [=] __device__(team t) {
            int64_t target = target_of(h, t);
            row_scores s = score(h, t, target);

            t.each(MIN(target, h.vocabulary), [&](chunk k) {
                floats z = load(h.room.logits, k);

                EACH_LANE (i)
                    s.is_tied = i < k.count && z.at[i] == s.max ? 1 : s.is_tied;
            });
            s.is_tied = t.max(s.is_tied);
            if (t.leads) {
                maxima[h.rows[t.row]] = s.max;
                scores[h.rows[t.row]] = s;
            }
        });
}

CUDA_KERNEL(head_sums)
{
    const row_scores *scores = (const row_scores *)c->in[0].data;
    const float *maxima = (const float *)c->in[1].data;
    float *sums = (float *)c->out[0].data, *misses = (float *)c->out[1].data;
    loss_weights weights = loss_weights_from(&SETTINGS(c->node, head)->loss);

    for_each(state_of(backend)->stream, tensor_count(&c->in[1]), [=] __device__(int64_t row) {
        row_scores s = scores[row];
        float max = maxima[row];

        sums[2 * row] = s.sum * expf(s.max - max);
        sums[2 * row + 1] = target_mean(weights, s, max);
        misses[row] = (s.is_held > 0 && s.picked != max) || (s.is_tied > 0 && s.max == max);
    });
}

/* Replaces logits by their gradients. */
DEVICE void differentiate(matrix logits, chunk k, const row_gradient &g)
{
    floats z = load(logits, k), dz;

    EACH_LANE (i)
        dz.at[i] = __expf(z.at[i] - g.max) * g.dsum + g.each;
    if ((uint64_t)(g.target - k.column) < LANES) {
        EACH_LANE (i)
            dz.at[i] += k.column + i == g.target ? g.picked : 0;
    }
    if (g.softcap > 0) {
        EACH_LANE (i)
            dz.at[i] *= softcap_slope(g.softcap, z.at[i]);
    }
    store(logits, k, dz);
}

static void sweep_rows(cudaStream_t stream, const call *c, head_chunk h)
{
    float *sums = (float *)HEAD_OUTPUT(c, sums)->data, weight = (float)head_target_weight(c);
    float *maxima = HEAD_OUTPUT(c, max) ? (float *)HEAD_OUTPUT(c, max)->data : nullptr;
    const float *dloss = (const float *)c->in[HEAD_DLOSS].data;

    for_rows(stream, h.count, h.vocabulary, {h.room.logits}, [=] __device__(team t) {
        t.each([&](chunk k) { prefetch(h.room.logits, k); });

        int64_t target = target_of(h, t);
        row_scores s = score(h, t, target);
        float share = *dloss * weight, dsum = share * loss_slope(h.weights, s.max, s.sum) / s.sum;
        row_gradient g = row_gradient_from(h.weights, s.max, dsum, -share, target);

        t.each([&](chunk k) { differentiate(h.room.logits, k, g); });
        if (t.leads) {
            sums[2 * (int64_t)h.rows[t.row]] = s.sum;
            sums[2 * (int64_t)h.rows[t.row] + 1] = target_mean(h.weights, s, s.max);
            if (maxima)
                maxima[h.rows[t.row]] = s.max;
        }
    });
}

static void differentiate_rows(cudaStream_t stream, const call *c, head_chunk h)
{
    const float *maxima = (const float *)c->in[HEAD_MAX].data;
    const float *dsums = (const float *)c->in[HEAD_DSUMS].data;

    for_chunks(stream, h.count, h.vocabulary, {h.room.logits}, [=] __device__(chunk k) {
        int64_t row = h.rows[k.row];

        differentiate(h.room.logits, k,
                      row_gradient_from(h.weights, maxima[row], dsums[2 * row], dsums[2 * row + 1],
                                        head_target_column(&h, k.row)));
    });
}

static void clear(cudaStream_t stream, int64_t rows, int64_t width, matrix m)
{
    cuda_add_matrices(stream, rows, width, m, matrix{}, matrix{}, matrix{});
}

static void clear(cudaStream_t stream, const tensor *t)
{
    if (t)
        clear(stream, 1, tensor_count(t), repeated_row(t));
}

static void write_input_grad(const cuda_state *state, const call *c, head_chunk h,
                             const tensor *out)
{
    matrix dx = matrix_of(out), in_place = rows_in_place(c, h, out);

    if (in_place.data)
        h.room.dx = in_place;
    cuda_multiply_any_size(state, head_input_grad(c, &h.room, h.padded));
    if (!in_place.data)
        for_chunks(state->stream, h.count, dx.stride, [=] __device__(chunk k) {
            store(dx, chunk{h.rows[k.row], k.column, k.count}, load(h.room.dx, k));
        });
}

CUDA_KERNEL(head_grad)
{
    const cuda_state *state = state_of(backend);
    const tensor *dweight = HEAD_OUTPUT(c, dweight), *dx = HEAD_OUTPUT(c, dx);
    const tensor *dbias = HEAD_OUTPUT(c, dbias), *sums = HEAD_OUTPUT(c, sums);
    int64_t rows = tensor_rows(&c->in[HEAD_X]);
    float *unscored = sums ? (float *)sums->data : nullptr;
    bool adds = c->accumulate;

    clear(state->stream, dbias);
    clear(state->stream, HEAD_OUTPUT(c, max));
    if (!all_have_targets(c)) {
        clear(state->stream, dx);
        for_each(state->stream, sums ? rows : 0, [=] __device__(int64_t row) {
            unscored[2 * row] = 1;
            unscored[2 * row + 1] = 0;
        });
    }
    for (head_chunk h = start_chunks(state, c); next_chunk(state, c, &h); adds = true) {
        (sums ? sweep_rows : differentiate_rows)(state->stream, c, h);
        clear(state->stream, h.padded - h.count, h.vocabulary,
              matrix_from(h.room.logits, h.count, 0));
        if (dx)
            write_input_grad(state, c, h, dx);
        if (dweight)
            cuda_multiply_any_size(state, head_weight_grad(c, &h.room, h.padded, adds));
        if (dbias)
            sum_columns(state, dbias, true, h.count, h.room.logits);
    }
    if (!adds)
        clear(state->stream, dweight);
}

const struct kernel cuda_head[] = {
    {.op = &op_head_scores, .run = head_scores},
    {.op = &op_head_sums, .run = head_sums},
    {.op = &op_head_grad, .run = head_grad},
    {.op = &op_head_sweep, .run = head_grad},
    {},
};
