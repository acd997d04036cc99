/* attention_blocks.c: attention as batched products. A batch has one query head of each key head,
 * so that the heads which share one add to its gradient in turn. */
#include "backend/cuda/attention.h"
#include "backend/cuda/products.h"

enum {
    MOST_QUERIES = 256, /* in a block */
    KEY_STEP = 64,      /* its keys start at a multiple, so that products have few shapes */
};

static const struct matrix ABSENT;

/* One sample, and as many key heads as the scratch has room for. */
struct work {
    const struct cuda_state *state;
    struct heads heads;
    int64_t key_heads, head_size, queries, keys, block;
    struct matrix scores, dscores, weights, dweights;
    struct matrix dk, dv; /* fp32 [keys, key_heads * head_size] */
};

static struct matrix take_matrix(struct room *room, int64_t rows, int64_t width, enum dtype dtype)
{
    int64_t pitch = round_up(width, 8);

    return (struct matrix){
        .data = room_take(room, rows * pitch * dtype_size(dtype)), .dtype = dtype, .stride = pitch};
}

/* Scores take the type of what they are multiplied with, unless the result is to be fp32. */
static enum dtype weight_type(const struct call *call, enum role result, enum role partner)
{
    return role_tensor(call, result)->dtype == DTYPE_F32 ? DTYPE_F32
                                                         : role_tensor(call, partner)->dtype;
}

static struct work plan_work(const struct cuda_state *state, const struct heads *h)
{
    const int64_t slack = 2 * KIB; /* for alignment */
    struct room room = attention_room(state, h->call);
    struct work w = {.state = state,
                     .heads = *h,
                     .key_heads = h->count / h->group_size,
                     .head_size = attention_of(h->call)->head_size,
                     .queries = tensor_dim(&h->call->in[Q], 1),
                     .keys = tensor_dim(&h->call->in[K], 1)};
    int64_t per_query = round_up(w.keys, 8) * (h->backward ? 4 : 2) * (int64_t)sizeof(float);
    int64_t per_head =
        h->backward ? 2 * w.keys * round_up(w.head_size, 8) * (int64_t)sizeof(float) : 0;

    /* With no queries, as cp may leave a rank, the keys' gradients are still set to zero. */
    w.block =
        MIN(MIN(MAX(w.queries, 1), MOST_QUERIES), (room.bytes - slack - per_head) / per_query);
    if (w.block < 1)
        cuda_abort("attention over %" PRId64
                   " positions does not fit the workspace; lower data.seq_len",
                   w.keys);
    w.key_heads = MIN(w.key_heads, (room.bytes - slack) / (per_head + w.block * per_query));

    int64_t rows = w.key_heads * w.block;
    w.scores = take_matrix(&room, rows, w.keys, DTYPE_F32);
    w.weights = take_matrix(&room, rows, w.keys, weight_type(h->call, Y, V));
    if (h->backward) {
        w.dscores = take_matrix(&room, rows, w.keys, DTYPE_F32);
        w.dweights = take_matrix(&room, rows, w.keys, weight_type(h->call, Y, K));
        w.dk = take_matrix(&room, w.keys, w.key_heads * w.head_size, DTYPE_F32);
        w.dv = take_matrix(&room, w.keys, w.key_heads * w.head_size, DTYPE_F32);
    }
    return w;
}

/* The block's rows of an operand that has a row for each query. */
static struct matrix by_query(const struct work *w, const struct score_block *b, enum role role)
{
    return matrix_from(role_matrix(&w->heads, role), b->first_query,
                       (b->first_head - w->heads.first) * w->head_size);
}

/* Likewise for one with a row for each key. */
static struct matrix by_key(const struct score_block *b, struct matrix all)
{
    return matrix_from(all, b->first_key, 0);
}

/* out[query, key] = rows[query] . keys[key]. */
static void dot_with_keys(const struct work *w, const struct score_block *b, enum role rows,
                          enum role keys, struct matrix out)
{
    struct product p = {.m = b->queries,
                        .n = b->keys,
                        .k = w->head_size,
                        .a = by_query(w, b, rows),
                        .b = matrix_transposed(by_key(b, role_matrix(&w->heads, keys))),
                        .c = out};

    cuda_multiply(w->state, (struct products){.first = p,
                                              .count = b->heads,
                                              .a_step = b->head_step * w->head_size,
                                              .b_step = w->head_size,
                                              .c_step = b->queries * out.stride});
}

/* out[query] = the sum of weights[query, key] * keys[key]. */
static void sum_over_keys(const struct work *w, const struct score_block *b, struct matrix weights,
                          enum role keys, enum role out)
{
    struct product p = {.m = b->queries,
                        .n = w->head_size,
                        .k = b->keys,
                        .a = weights,
                        .b = by_key(b, role_matrix(&w->heads, keys)),
                        .c = by_query(w, b, out)};

    cuda_multiply(w->state, (struct products){.first = p,
                                              .count = b->heads,
                                              .a_step = b->queries * weights.stride,
                                              .b_step = w->head_size,
                                              .c_step = b->head_step * w->head_size});
}

/* sums[key] += the sum of weights[query, key] * rows[query]. */
static void sum_over_queries(const struct work *w, const struct score_block *b,
                             struct matrix weights, enum role rows, struct matrix sums)
{
    struct product p = {.m = b->keys,
                        .n = w->head_size,
                        .k = b->queries,
                        .a = matrix_transposed(weights),
                        .b = by_query(w, b, rows),
                        .c = sums,
                        .addend = sums};

    cuda_multiply(w->state, (struct products){.first = p,
                                              .count = b->heads,
                                              .a_step = b->queries * weights.stride,
                                              .b_step = b->head_step * w->head_size,
                                              .c_step = w->head_size});
}

/* Those that any of its queries sees. */
static struct range keys_of_block(const struct heads *h, int64_t first_query, int64_t queries)
{
    const struct tensor *positions = attention_positions(h->call);
    struct key_mask mask = key_mask_of(h->call, h->first_sample);

    if (mask.positions)
        mask.positions = (const int32_t *)positions->on_host + h->first_sample * positions->pitch;

    int64_t begin = MAX(local_keys_seen(&mask, first_query).begin, 0);
    return (struct range){.begin = begin / KEY_STEP * KEY_STEP,
                          .end = local_keys_seen(&mask, first_query + queries - 1).end};
}

static void run_block(const struct work *w, int64_t member, int64_t first_query)
{
    const struct heads *h = &w->heads;
    int64_t queries = MIN(w->block, w->queries - first_query);
    struct range keys = keys_of_block(h, first_query, queries);
    struct score_block b = {
        .call = h->call,
        .heads = h->count / h->group_size,
        .queries = queries,
        .keys = range_size(keys),
        .sample = h->first_sample,
        .first_head = h->first + member,
        .head_step = h->group_size,
        .first_query = first_query,
        .first_key = keys.begin,
        .scores = w->scores,
        .dscores = w->dscores,
        .weights = w->weights,
        .dweights = w->dweights,
        .logsumexp = matrix_from(role_matrix(h, LOGSUMEXP), member, first_query),
    };

    dot_with_keys(w, &b, Q, K, b.scores);
    if (!h->backward) {
        softmax_scores(w->state->stream, &b);
        sum_over_keys(w, &b, b.weights, V, Y);
        return;
    }
    b.y = by_query(w, &b, Y);
    b.dy = by_query(w, &b, DY);
    dot_with_keys(w, &b, DY, V, b.dscores);
    softmax_scores_grad(w->state->stream, &b);
    sum_over_keys(w, &b, b.dweights, K, DQ);
    sum_over_queries(w, &b, b.dweights, Q, by_key(&b, w->dk));
    sum_over_queries(w, &b, b.weights, DY, by_key(&b, w->dv));
}

static void copy_key_rows(const struct work *w, struct matrix to, struct matrix from)
{
    cuda_add_matrices(w->state->stream, w->keys,
                      w->heads.count / w->heads.group_size * w->head_size, to, from, ABSENT,
                      ABSENT);
}

static void run_heads(const struct work *w)
{
    if (w->heads.backward) {
        copy_key_rows(w, w->dk, ABSENT);
        copy_key_rows(w, w->dv, ABSENT);
    }
    for (int64_t member = 0; member < w->heads.group_size; member++)
        for (int64_t query = 0; query < w->queries; query += w->block)
            run_block(w, member, query);
    if (w->heads.backward) {
        copy_key_rows(w, role_matrix(&w->heads, DK), w->dk);
        copy_key_rows(w, role_matrix(&w->heads, DV), w->dv);
    }
}

void attend_in_blocks(const struct cuda_state *state, const struct heads *all)
{
    struct work w = plan_work(state, all);

    w.heads.samples = 1;
    for (int64_t sample = 0; sample < all->samples; sample++)
        for (int64_t done = 0; done < all->count; done += w.heads.count) {
            w.heads.first_sample = all->first_sample + sample;
            w.heads.first = all->first + done;
            w.heads.count = MIN(w.key_heads * all->group_size, all->count - done);
            run_heads(&w);
        }
}
