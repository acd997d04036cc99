/* softmax.cu: the row kernels of attention in blocks. A row is one query of one head. */
#include "backend/cuda/attention.h"
#include "backend/cuda/kernels/dropout.cuh"
#include "backend/cuda/kernels/reductions.cuh"

/* What each row needs to know of its place. */
struct geometry {
    int64_t queries, keys, head_size;
    int64_t first_query, first_key; /* of the block, among the call's */
    struct key_mask key_mask;
    struct score_places places;
    int64_t first_head, head_step;
    float scale, softcap;
    const int32_t *shown; /* by the call's key; may be NULL */
    struct mask mask;
};

struct query {
    int64_t head, index; /* the head counts from the block's first, in the call's heads */
    range seen;          /* among the block's keys */
    int64_t mask_at;
};

static geometry geometry_of(const score_block *b)
{
    const call *c = b->call;

    return {.queries = b->queries,
            .keys = b->keys,
            .head_size = attention_of(c)->head_size,
            .first_query = b->first_query,
            .first_key = b->first_key,
            .key_mask = key_mask_of(c, b->sample),
            .places = score_places_of(c, b->sample),
            .first_head = b->first_head,
            .head_step = b->head_step,
            .scale = (float)attention_of(c)->scale,
            .softcap = (float)attention_of(c)->softcap,
            .shown = keys_shown(c, b->sample),
            .mask = mask_of(c, attention_dropout(c))};
}

DEVICE query query_of(const geometry &g, int64_t row)
{
    int64_t place = quotient(row, g.queries), index = row - place * g.queries;
    int64_t head = place * g.head_step;
    range seen = local_keys_seen(&g.key_mask, g.first_query + index);

    return {.head = head,
            .index = index,
            .seen = {.begin = seen.begin - g.first_key, .end = seen.end - g.first_key},
            .mask_at =
                batch_index_of_scores(&g.places, g.first_head + head, g.first_query + index) +
                g.first_key};
}

DEVICE bool sees(const geometry &g, const query &q, int64_t key)
{
    return key >= q.seen.begin && key < q.seen.end && (!g.shown || g.shown[g.first_key + key]);
}

DEVICE float score_of(const geometry &g, float dot)
{
    return g.softcap > 0 ? g.softcap * tanhf(dot * g.scale / g.softcap) : dot * g.scale;
}

DEVICE float slope_of(const geometry &g, float dot)
{
    float t = g.softcap > 0 ? score_of(g, dot) / g.softcap : 0;

    return g.scale * (1 - t * t);
}

/* exp(score - shift) for the keys that the query sees, and 0 for the rest. */
DEVICE floats weights_of(const geometry &g, query q, matrix scores, chunk k, float shift)
{
    floats s = load(scores, k);

    EACH_LANE (i)
        s.at[i] = sees(g, q, k.column + i) ? expf(score_of(g, s.at[i]) - shift) : 0;
    return s;
}

void softmax_scores(cudaStream_t stream, const score_block *block)
{
    geometry g = geometry_of(block);
    matrix scores = block->scores, weights = block->weights, logsumexp = block->logsumexp;

    for_rows(stream, block->heads * g.queries, g.keys, [=] __device__(team t) {
        query q = query_of(g, t.row);
        float largest = -INFINITY, sum = 0;

        t.each(q.seen.end, [&](chunk k) {
            floats s = load(scores, k);

            EACH_LANE (i)
                largest = sees(g, q, k.column + i) ? fmaxf(largest, score_of(g, s.at[i])) : largest;
        });
        largest = t.max(largest);
        t.each(q.seen.end,
               [&](chunk k) { sum += sum_of(weights_of(g, q, scores, k, largest), k); });
        sum = t.sum(sum);
        if (sum == 0) { /* it sees no key */
            largest = 0;
            sum = 1;
        }
        t.each([&](chunk k) {
            floats kept = mask_factors(g.mask, q.mask_at + k.column);

            store(weights, k, weights_of(g, q, scores, k, largest) * kept * (1 / sum));
        });
        if (t.leads)
            set(logsumexp, q.head, q.index, largest + logf(sum));
    });
}

void softmax_scores_grad(cudaStream_t stream, const score_block *block)
{
    geometry g = geometry_of(block);
    score_block b = *block;

    for_rows(stream, b.heads * g.queries, g.keys, [=] __device__(team t) {
        query q = query_of(g, t.row);
        float effect = 0; /* dy . y */

        t.each(g.head_size, [&](chunk k) {
            chunk features = {q.index, q.head * g.head_size + k.column, k.count};

            effect += sum_of(load(b.y, features) * load(b.dy, features), k);
        });
        effect = t.sum(effect);
        t.each([&](chunk k) {
            floats p = weights_of(g, q, b.scores, k, get(b.logsumexp, q.head, q.index));
            floats kept = mask_factors(g.mask, q.mask_at + k.column), d = load(b.dscores, k);
            floats dots = load(b.scores, k);

            EACH_LANE (i)
                d.at[i] = p.at[i] * (kept.at[i] * d.at[i] - effect) * slope_of(g, dots.at[i]);
            store(b.weights, k, p * kept);
            store(b.dweights, k, d);
        });
    });
}

DEVICE float log_add_exp(float a, float b)
{
    return fmaxf(a, b) + log1pf(expf(-fabsf(a - b)));
}

/* cuDNN's heads are whole chunks. The logsumexps change only once all the weights are taken. */
void merge_attention(cudaStream_t stream, const attention_merge *merge)
{
    attention_merge m = *merge;

    for_chunks(stream, m.queries, m.heads * m.head_size, [=] __device__(chunk k) {
        int64_t head = quotient(k.column, m.head_size);
        float own = get(m.part_logsumexp, head, k.row);
        float earlier = m.earlier.data ? get(m.logsumexp, head, k.row) : -INFINITY;
        float both = log_add_exp(own, earlier);

        store(m.merged, k,
              load(m.part, k) * expf(own - both) + load(m.earlier, k) * expf(earlier - both));
    });
    for_chunks(stream, m.heads, m.queries, [=] __device__(chunk k) {
        floats both = load(m.part_logsumexp, k), earlier = load(m.logsumexp, k);

        EACH_LANE (i)
            both.at[i] = log_add_exp(both.at[i], m.earlier.data ? earlier.at[i] : -INFINITY);
        store(m.logsumexp, k, both);
    });
}
