/* attention.c: attention in blocks of queries, so that the score matrix is never stored.
 *
 * A thread takes one key head of one sample, copies its k and v into padded buffers, and
 * then serves each query head that reads it. Padding is zero, so tiles need no edge cases, and
 * each strip of rows visits only the keys that some query of it sees. Weights that a strip reads,
 * but that one of its queries does not see, are set to zero. */
#include "backend/attention.h"
#include "backend/cpu/isa/functions.h"
#include "backend/cpu/isa/tile.h"

enum { Q, K, V, Y, LOGSUMEXP, DY }; /* the backward kernel's inputs; forward has the first three */

enum {
    FORWARD_QUERIES = 4 * TILE_ROWS,
    BLOCK_QUERIES = 16 * TILE_ROWS,
    BLOCK_KEYS = 192,       /* whole tiles both ways, on every instruction set */
    SKEW = 16,              /* added to row lengths, so that rows fall in different cache sets */
    WIDTH_UNIT = 2 * LANES, /* the narrowest tile */
};

/* One thread's buffers. Those with a row for each query or key are `width` wide. */
struct work {
    const struct call *call;
    int64_t head_size, width, keys, padded_keys;
    int64_t masked_sample; /* the one that `seen` is for; -1 before the first */
    struct range *seen;    /* the keys of each query, padded to whole strips */
    const int32_t *shown;  /* that sample's mask, by key; may be NULL */
    float scale, cap;      /* the latter of the dot products, before they are scaled; 0 for none */
    double dropout;
    struct random_stream stream;
    float *k_panels, *v_panels; /* transposed and packed */
    float *k, *v, *dk, *dv;
    float *q, *dy, *y; /* one block; y is dq in the backward pass */
    float *scores, *dscores;
    /* Products in pairs take rounded weights, and q and dy once more, paired across queries. */
    bool in_pairs;
    float *rounded, *q_across, *dy_across;
};

/* Gives the floats that it takes. Rows are padded to a multiple of `unit`. */
static int64_t lay_out(struct work *w, int64_t keys, int64_t unit, float *memory)
{
    enum { FORWARD_PARTS = 6 };
    int64_t head_size = attention_of(w->call)->head_size;
    int64_t width = round_up(head_size, unit), padded = round_up(keys, BLOCK_KEYS);
    int64_t used = round_up(w->call->in[Q].shape->dim[1], BLOCK_QUERIES) *
                   (int64_t)(sizeof *w->seen / sizeof(float));
    int64_t block_scores = (int64_t)BLOCK_QUERIES * (BLOCK_KEYS + SKEW);
    const struct {
        float **buffer;
        int64_t floats;
    } parts[] = {
        {&w->k_panels, head_size * padded},
        {&w->v, padded * width},
        {&w->q, BLOCK_QUERIES * width},
        {&w->y, BLOCK_QUERIES * width},
        {&w->scores, MAX(FORWARD_QUERIES * (padded + SKEW), block_scores)},
        {&w->rounded, MAX(TILE_ROWS * padded / 2, block_scores)},
        {&w->v_panels, head_size * padded},
        {&w->k, padded * width},
        {&w->dk, padded * width},
        {&w->dv, padded * width},
        {&w->dy, BLOCK_QUERIES * width},
        {&w->dscores, block_scores},
        {&w->q_across, BLOCK_QUERIES / 2 * width},
        {&w->dy_across, BLOCK_QUERIES / 2 * width},
    };

    w->head_size = head_size;
    w->width = width;
    w->keys = keys;
    w->padded_keys = padded;
    w->seen = (struct range *)memory;

    int count = w->call->node->op == &op_attention ? FORWARD_PARTS : COUNT(parts);
    for (int i = 0; i < count; used += parts[i++].floats)
        *parts[i].buffer = memory ? memory + used : NULL;
    return used;
}

/* A cache may hold as many keys as were declared. */
static struct workspace_size workspace(const struct call *c)
{
    struct work w = {.call = c};

    return floats_per_thread(lay_out(&w, c->in[K].shape->dim[1], (int64_t)2 * MOST_LANES, NULL));
}

static struct work start_work(const struct backend *backend, const struct call *c)
{
    struct work w = {.call = c, .masked_sample = -1, .dropout = attention_dropout(c)};

    lay_out(&w, tensor_dim(&c->in[K], 1), WIDTH_UNIT, own_workspace(c));
    w.scale = (float)attention_of(c)->scale;
    w.cap = (float)(attention_of(c)->softcap / attention_of(c)->scale);
    if (w.dropout > 0)
        w.stream = dropout_stream(c);
    w.in_pairs = multiplies_in_pairs(backend->state, c->in[Q].dtype, c->in[K].dtype) &&
                 c->in[V].dtype == DTYPE_BF16;
    return w;
}

/* [positions, head_size] of one sample and head. */
static struct matrix head_of(const struct work *w, const struct tensor *t, int64_t sample,
                             int64_t head)
{
    return matrix_from(matrix_of(t), sample * tensor_dim(t, 1), head * w->head_size);
}

/* A head's rows are too short and far apart for the processor's own prefetcher. */
INLINE void prefetch_after(const struct work *w, struct matrix head, int64_t row)
{
    enum { ROWS_AHEAD = 6 };

    prefetch(head.data, head.dtype, (row + ROWS_AHEAD) * head.stride, w->head_size);
}

/* Pads with zeros to whole strips. */
static void load_rows(const struct work *w, struct matrix from, int64_t rows, float *to)
{
    for (int64_t i = 0; i < rows; i++) {
        prefetch_after(w, from, i);
        ISA(widen)(matrix_at(from, i, 0), from.dtype, w->head_size, to + i * w->width);
        if (w->head_size < w->width)
            zero_floats(to + i * w->width + w->head_size, w->width - w->head_size);
    }
    zero_floats(to + rows * w->width, (round_up(rows, TILE_ROWS) - rows) * w->width);
}

/* For a product that sums over a head's features. */
static void load_along(const struct work *w, struct matrix from, int64_t rows, float *to)
{
    if (!w->in_pairs) {
        load_rows(w, from, rows, to);
        return;
    }
    for (int64_t i = 0; i < rows; i++)
        words_along(matrix_at(from, i, 0), from.dtype, w->head_size, true, to + i * w->width);
    zero_floats(to + rows * w->width, (round_up(rows, TILE_ROWS) - rows) * w->width);
}

/* For one that sums over these rows. */
static void load_across(const struct work *w, struct matrix from, int64_t rows, float *to)
{
    assert(from.data);
    for (int64_t i = 0; i < word_count(rows, w->in_pairs); i++) {
        prefetch_after(w, from, i << w->in_pairs);
        words_across(from, rows, i, w->head_size, w->in_pairs, to + i * w->width);
        if (w->head_size < w->width)
            zero_floats(to + i * w->width + w->head_size, w->width - w->head_size);
    }
}

static void store_rows(const struct work *w, const float *from, int64_t rows, struct matrix to)
{
    for (int64_t i = 0; i < rows; i++) {
        prefetch_after(w, to, i);
        ISA(narrow)(from + i * w->width, w->head_size, to.dtype, matrix_at(to, i, 0));
    }
}

static void pack_transposed(const struct work *w, struct matrix rows, float *panels)
{
    rows.transposed = true;
    ISA(pack_panels)(rows, w->head_size, w->keys, w->in_pairs, panels);
}

/* Without positions, all samples have the same ranges. */
static void find_keys_seen(struct work *w, int64_t sample)
{
    w->shown = keys_shown(w->call, sample);
    if (w->masked_sample == sample ||
        (w->masked_sample >= 0 && !attention_positions(w->call)->data))
        return;

    const struct key_mask mask = key_mask_of(w->call, sample);
    int64_t queries = tensor_dim(&w->call->in[Q], 1);
    for (int64_t query = 0; query < queries; query++)
        w->seen[query] = local_keys_seen(&mask, query);
    for (int64_t query = queries; query % TILE_ROWS != 0; query++)
        w->seen[query] = w->seen[queries - 1];
    w->masked_sample = sample;
}

/* The keys that any of the strip's queries sees. */
static struct range strip_keys(const struct work *w, int64_t first_query)
{
    return (struct range){.begin = w->seen[first_query].begin,
                          .end = w->seen[first_query + TILE_ROWS - 1].end};
}

/* The same for a block of queries, from a multiple of `unit`. */
static struct range block_keys(const struct work *w, struct range queries, int64_t unit)
{
    return (struct range){.begin = w->seen[queries.begin].begin / unit * unit,
                          .end = w->seen[queries.end - 1].end};
}

/* out[query, key] = rows[query] . key, for the keys in the range that each strip sees. */
static void multiply_by_keys(const struct work *w, const float *rows, struct range queries,
                             const float *panels, struct range keys, float *out, int64_t out_row)
{
    int64_t words = word_count(w->head_size, w->in_pairs);

    for (int64_t j = keys.begin; j < keys.end; j += TILE_COLUMNS)
        for (int64_t i = 0; i < range_size(queries); i += TILE_ROWS) {
            struct range seen = strip_keys(w, queries.begin + i);

            if (j < seen.end && j + TILE_COLUMNS > seen.begin)
                multiply_tile(&(struct tile){.in_pairs = w->in_pairs,
                                             .depth = words,
                                             .a = rows + i * w->width,
                                             .a_row = w->width,
                                             .a_step = 1,
                                             .b = panels + j * words,
                                             .b_step = TILE_COLUMNS,
                                             .c = out + i * out_row + j - keys.begin,
                                             .c_row = out_row},
                              TILE_VECTORS);
        }
}

/* One strip of a product whose b and c are `width` wide. */
INLINE void multiply_strip(const struct work *w, struct tile t, bool accumulate)
{
    assert(t.c);
    t.in_pairs = w->in_pairs;
    t.b_step = t.c_row = t.start_row = w->width;
    for (int64_t left = w->width; left > 0;) {
        int64_t columns = left >= TILE_COLUMNS ? TILE_COLUMNS : WIDTH_UNIT;

        t.start = accumulate ? t.c : NULL;
        if (columns == TILE_COLUMNS)
            multiply_tile(&t, TILE_VECTORS);
        else
            multiply_tile(&t, WIDTH_UNIT / LANES);
        t.b += columns;
        t.c += columns;
        left -= columns;
    }
}

/* out[query] = the sum over the range's keys of weights[query, key] * rows[key], and of what
 * earlier ranges gave. */
static void sum_over_keys(const struct work *w, const float *weights, int64_t weights_row,
                          struct range queries, struct range keys, const float *rows, float *out)
{
    for (int64_t i = 0; i < range_size(queries); i += TILE_ROWS) {
        struct range seen = strip_keys(w, queries.begin + i);
        int64_t first = MAX(seen.begin, keys.begin), end = MIN(seen.end, keys.end);
        int64_t word = first >> w->in_pairs, begin = word << w->in_pairs;
        struct tile t = {.depth = word_count(end, w->in_pairs) - word,
                         .a = weights + i * weights_row + begin - keys.begin,
                         .a_row = weights_row,
                         .a_step = 1,
                         .b = rows + word * w->width,
                         .c = out + i * w->width};

        if (end <= first)
            continue;
        if (w->in_pairs) {
            for (int r = 0; r < TILE_ROWS; r++)
                words_along(t.a + r * t.a_row, DTYPE_F32, end - begin, true,
                            w->rounded + r * t.depth);
            t.a = w->rounded;
            t.a_row = t.depth;
        }
        multiply_strip(w, t, first > seen.begin);
    }
}

/* sums[key] += the sum over the queries that see it of weights[query, key] * rows[query]. Those
 * queries are a range too, which rises with the keys. */
static void sum_over_queries(const struct work *w, const float *weights, struct range queries,
                             struct range keys, const float *rows, float *sums)
{
    enum { WEIGHTS_ROW = BLOCK_KEYS + SKEW };
    const struct range *seen = w->seen + queries.begin;
    int64_t count = range_size(queries), first = 0;
    int64_t end = seen[count - 1].begin <= keys.begin ? count : 0;

    if (w->in_pairs) {
        struct matrix all = {.data = (float *)weights, .dtype = DTYPE_F32, .stride = WEIGHTS_ROW};

        for (int64_t i = 0; i < word_count(count, true); i++)
            words_across(all, count, i, round_up(range_size(keys), TILE_ROWS), true,
                         w->rounded + i * WEIGHTS_ROW);
        weights = w->rounded;
    }
    for (int64_t j = keys.begin; j < keys.end; j += TILE_ROWS) {
        while (seen[first].end <= j)
            first++;
        while (end < count && seen[end].begin < j + TILE_ROWS)
            end++;

        int64_t word = first >> w->in_pairs;
        if (first < end)
            multiply_strip(w,
                           (struct tile){.depth = word_count(end, w->in_pairs) - word,
                                         .a = weights + word * WEIGHTS_ROW + j - keys.begin,
                                         .a_row = 1,
                                         .a_step = WEIGHTS_ROW,
                                         .b = rows + word * w->width,
                                         .c = sums + j * w->width},
                           true);
    }
}

/* A strip may read up to TILE_ROWS - 1 weights past a row's last key. */
static void clear_tail(float *row, int64_t seen)
{
    zero_floats(row + seen, TILE_ROWS);
}

/* A strip of queries reads from its first query's first key, and a strip of keys may start up to
 * TILE_ROWS - 1 before a row's. `row` is that query's weights for `keys`. */
static void clear_head(const struct work *w, float *row, int64_t query, struct range keys)
{
    int64_t strip = query - query % TILE_ROWS;
    int64_t begin = MAX(w->seen[strip].begin - TILE_ROWS, keys.begin);
    int64_t end = MIN(w->seen[query].begin, keys.end);

    zero_floats(row + MIN(begin, end) - keys.begin, MAX(end - begin, 0));
}

/* Caps a row of dot products, which starts at that key, and leaves the cap's slopes if asked. Those
 * with hidden keys become minus infinity. */
INLINE void cap_and_hide(const struct work *w, float *row, int64_t first_key, int64_t count,
                         float *slopes)
{
    const float cap = w->cap;

    if (cap > 0) {
#pragma omp simd
        for (int64_t j = 0; j < count; j++) {
            float t = fast_tanh(row[j] * (1 / cap));

            row[j] = cap * t;
            if (slopes)
                slopes[j] = fused(-t, t, 1);
        }
    }
    if (w->shown) {
        const int32_t *shown = w->shown + first_key;

#pragma omp simd
        for (int64_t j = 0; j < count; j++)
            row[j] = shown[j] ? row[j] : -INFINITY;
    }
}

/* Turns a row of dot products into exponentials, and gives their sum and the shift of their
 * exponents. The row is padded to whole vectors first, so that no loop has a scalar tail. */
static float exponentiate(float *row, int64_t seen, float scale, float *shift)
{
    int64_t padded = round_up(seen, MOST_LANES);
    float max = -INFINITY, sums[MOST_LANES] = {0};

    for (int i = 0; i < MOST_LANES; i++)
        row[seen + i] = -INFINITY;
#pragma omp simd reduction(max : max)
    for (int64_t j = 0; j < padded; j++)
        max = row[j] > max ? row[j] : max;

    bool sees_no_key = max == -INFINITY;
    max = sees_no_key ? 0 : max * scale;
    IN_LANES(padded, sums[lane] += row[i] = fast_exp(fused(row[i], scale, -max)));

    clear_tail(row, seen);
    *shift = max;
    return lanes_total(sums) + (float)sees_no_key;
}

static void drop_weights(const struct work *w, float *row, int64_t seen, int64_t mask_at)
{
    float factors[CHUNK];

    for (int64_t first = 0; first < seen; first += CHUNK) {
        int64_t count = MIN(CHUNK, seen - first);

        ISA(dropout_factors)(w->stream, w->dropout, mask_at + first, count, factors);
#pragma omp simd
        for (int64_t j = 0; j < count; j++)
            row[first + j] *= factors[j];
    }
}

static float *logsumexp_of(const struct tensor *t, int64_t sample, int64_t head)
{
    return (float *)t->data + (sample * tensor_dim(t, 1) + head) * tensor_dim(t, 2);
}

static void forward_block(const struct work *w, int64_t sample, int64_t head, struct range queries)
{
    const struct call *c = w->call;
    int64_t rows = range_size(queries), scores_row = w->padded_keys + SKEW;
    struct range keys = block_keys(w, queries, TILE_COLUMNS);
    float *logsumexp = logsumexp_of(&c->out[1], sample, head) + queries.begin;
    const struct score_places places = score_places_of(c, sample);
    float sums[FORWARD_QUERIES];

    load_along(w, matrix_from(head_of(w, &c->in[Q], sample, head), queries.begin, 0), rows, w->q);
    multiply_by_keys(w, w->q, queries, w->k_panels, keys, w->scores, scores_row);
    for (int64_t i = 0; i < rows; i++) {
        int64_t query = queries.begin + i;
        struct range seen = w->seen[query];
        float *row = w->scores + i * scores_row;

        if (seen.begin > keys.begin) {
            clear_head(w, row, query, keys);
            row += seen.begin - keys.begin;
        }
        cap_and_hide(w, row, seen.begin, range_size(seen), NULL);
        sums[i] = exponentiate(row, range_size(seen), w->scale, &logsumexp[i]);
        if (w->dropout > 0)
            drop_weights(w, row, range_size(seen),
                         batch_index_of_scores(&places, head, query) + seen.begin);
    }
#pragma omp simd
    for (int64_t i = 0; i < rows; i++)
        logsumexp[i] += fast_log(sums[i]);
    sum_over_keys(w, w->scores, scores_row, queries, keys, w->v, w->y);
    for (int64_t i = 0; i < rows; i++) {
        float *y = w->y + i * w->width, reciprocal = 1 / sums[i];

#pragma omp simd
        for (int64_t n = 0; n < w->width; n++)
            y[n] *= reciprocal;
    }
    store_rows(w, w->y, rows, matrix_from(head_of(w, &c->out[0], sample, head), queries.begin, 0));
}

/* Forward, query heads are independent, so they are shared out one by one. The shares are fixed
 * runs, so that heads with the same keys pack them once. */
static void attention(const struct backend *backend, const struct call *c)
{
    int64_t heads = tensor_dim(&c->out[1], 1), queries = tensor_dim(&c->in[Q], 1);

#pragma omp parallel num_threads(threads_for(backend, tensor_count(&c->in[Q])))
    {
        struct work w = start_work(backend, c);
        struct range tasks = own_share(tensor_dim(&c->in[Q], 0) * heads);

        for (int64_t task = tasks.begin; task < tasks.end; task++) {
            int64_t sample = task / heads, head = task % heads, key_head = key_head_of(c, head);

            if (task == tasks.begin || head == 0 || key_head != key_head_of(c, head - 1)) {
                find_keys_seen(&w, sample);
                pack_transposed(&w, head_of(&w, &c->in[K], sample, key_head), w.k_panels);
                load_across(&w, head_of(&w, &c->in[V], sample, key_head), w.keys, w.v);
            }
            for (int64_t first = 0; first < queries; first += FORWARD_QUERIES)
                forward_block(&w, sample, head,
                              (struct range){first, MIN(first + FORWARD_QUERIES, queries)});
        }
    }
}

/* One query's dot products with k and v become, in place, the weights that v was summed with and
 * the gradients of the dot products with k. `effect` is dy . y. */
static void differentiate_row(const struct work *w, float *scores, float *dscores,
                              struct range keys, float logsumexp, float effect, int64_t mask_at)
{
    int64_t seen = MAX(keys.end - keys.begin, 0), padded = round_up(seen, LANES);
    float scale = w->scale, factors[BLOCK_KEYS], slopes[BLOCK_KEYS];

    cap_and_hide(w, scores, keys.begin, seen, slopes);
    if (w->dropout > 0) {
        ISA(dropout_factors)(w->stream, w->dropout, mask_at, padded, factors);
#pragma omp simd
        for (int64_t j = 0; j < padded; j++) {
            float p = fast_exp(fused(scores[j], scale, -logsumexp));

            scores[j] = p * factors[j];
            dscores[j] = p * fused(dscores[j], factors[j], -effect) * scale;
        }
    } else {
#pragma omp simd
        for (int64_t j = 0; j < padded; j++) {
            scores[j] = fast_exp(fused(scores[j], scale, -logsumexp));
            dscores[j] = scores[j] * (dscores[j] - effect) * scale;
        }
    }
    if (w->cap > 0) {
#pragma omp simd
        for (int64_t j = 0; j < seen; j++)
            dscores[j] *= slopes[j];
    }
    clear_tail(scores, seen);
    clear_tail(dscores, seen);
}

static void backward_block(const struct work *w, int64_t sample, int64_t head, struct range queries)
{
    enum { ROW = BLOCK_KEYS + SKEW };
    const struct call *c = w->call;
    const float *logsumexp = logsumexp_of(&c->in[LOGSUMEXP], sample, head) + queries.begin;
    int64_t rows = range_size(queries);
    struct range all_keys = block_keys(w, queries, BLOCK_KEYS);
    const struct score_places places = score_places_of(c, sample);
    struct matrix q = matrix_from(head_of(w, &c->in[Q], sample, head), queries.begin, 0);
    struct matrix dy = matrix_from(head_of(w, &c->in[DY], sample, head), queries.begin, 0);
    float effects[BLOCK_QUERIES], *dq = w->y;

    load_along(w, q, rows, w->q);
    load_rows(w, matrix_from(head_of(w, &c->in[Y], sample, head), queries.begin, 0), rows, w->y);
    load_rows(w, dy, rows, w->dy);
    for (int64_t i = 0; i < rows; i++)
        effects[i] = dot_floats(w->y + i * w->width, w->dy + i * w->width, w->width);
    if (w->in_pairs) {
        load_along(w, dy, rows, w->dy);
        load_across(w, dy, rows, w->dy_across);
        load_across(w, q, rows, w->q_across);
    }
    for (int64_t first = all_keys.begin; first < all_keys.end; first += BLOCK_KEYS) {
        struct range keys = {.begin = first, .end = MIN(first + BLOCK_KEYS, all_keys.end)};

        multiply_by_keys(w, w->q, queries, w->k_panels, keys, w->scores, ROW);
        multiply_by_keys(w, w->dy, queries, w->v_panels, keys, w->dscores, ROW);
        for (int64_t i = 0; i < rows; i++) {
            int64_t query = queries.begin + i, begin = first;
            float *scores = w->scores + i * ROW, *dscores = w->dscores + i * ROW;

            if (w->seen[query].begin > first) {
                clear_head(w, scores, query, keys);
                clear_head(w, dscores, query, keys);
                begin = MIN(w->seen[query].begin, keys.end);
                scores += begin - first;
                dscores += begin - first;
            }
            differentiate_row(
                w, scores, dscores, (struct range){begin, MIN(w->seen[query].end, keys.end)},
                logsumexp[i], effects[i],
                w->dropout > 0 ? batch_index_of_scores(&places, head, query) + begin : 0);
        }
        sum_over_keys(w, w->dscores, ROW, queries, keys, w->k, dq);
        sum_over_queries(w, w->dscores, queries, keys, w->in_pairs ? w->q_across : w->q, w->dk);
        sum_over_queries(w, w->scores, queries, keys, w->in_pairs ? w->dy_across : w->dy, w->dv);
    }
    store_rows(w, dq, rows, matrix_from(head_of(w, &c->out[Q], sample, head), queries.begin, 0));
}

static void backward_key_head(struct work *w, int64_t sample, int64_t key_head)
{
    const struct call *c = w->call;
    int64_t heads = tensor_dim(&c->in[LOGSUMEXP], 1), queries = tensor_dim(&c->in[Q], 1);

    find_keys_seen(w, sample);
    pack_transposed(w, head_of(w, &c->in[K], sample, key_head), w->k_panels);
    pack_transposed(w, head_of(w, &c->in[V], sample, key_head), w->v_panels);
    load_across(w, head_of(w, &c->in[K], sample, key_head), w->keys, w->k);
    zero_floats(w->dk, round_up(w->keys, TILE_ROWS) * w->width);
    zero_floats(w->dv, round_up(w->keys, TILE_ROWS) * w->width);
    for (int64_t head = 0; head < heads; head++)
        for (int64_t first = 0; key_head_of(c, head) == key_head && first < queries;
             first += BLOCK_QUERIES)
            backward_block(w, sample, head,
                           (struct range){first, MIN(first + BLOCK_QUERIES, queries)});
    store_rows(w, w->dk, w->keys, head_of(w, &c->out[K], sample, key_head));
    store_rows(w, w->dv, w->keys, head_of(w, &c->out[V], sample, key_head));
}

static void attention_grad(const struct backend *backend, const struct call *c)
{
    int64_t key_heads = tensor_width(&c->in[K]) / attention_of(c)->head_size;

#pragma omp parallel num_threads(threads_for(backend, tensor_count(&c->in[Q])))
    {
        struct work w = start_work(backend, c);

#pragma omp for schedule(dynamic) nowait
        for (int64_t task = 0; task < tensor_dim(&c->in[K], 0) * key_heads; task++)
            backward_key_head(&w, task / key_heads, task % key_heads);
    }
}

const struct kernel ISA(attention)[] = {
    {.op = &op_attention, .run = attention, .workspace = workspace},
    {.op = &op_attention_grad, .run = attention_grad, .workspace = workspace},
    {0},
};
