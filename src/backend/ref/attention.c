/* attention.c: reference attention, one query at a time. */
#include <math.h>

#include "backend/attention.h"
#include "backend/ref/element.h"

enum { Q, K, V, Y, LOGSUMEXP, DY }; /* the backward kernel's inputs; forward has the first three */

/* One query of one head. */
struct row {
    int64_t at;           /* its features in q, y, dy and dq */
    int64_t keys_at;      /* the first key's features in k, v, dk and dv */
    struct range keys;    /* that it sees */
    const int32_t *shown; /* by key; may be NULL */
    int64_t mask_at;      /* its scores in the batch, for dropout */
};

/* Rows are numbered as the logsumexps are: [samples, heads, queries]. */
static struct row row_of(const struct call *c, int64_t index)
{
    const struct tensor *q = &c->in[Q], *k = &c->in[K];
    int64_t head_size = attention_of(c)->head_size, queries = tensor_dim(q, 1),
            heads = tensor_width(q) / head_size;
    int64_t query = index % queries, head = index / queries % heads,
            sample = index / queries / heads;
    struct key_mask mask = key_mask_of(c, sample);
    struct score_places places = score_places_of(c, sample);

    return (struct row){
        .at = (sample * queries + query) * tensor_width(q) + head * head_size,
        .keys_at = sample * tensor_dim(k, 1) * tensor_width(k) + key_head_of(c, head) * head_size,
        .keys = local_keys_seen(&mask, query),
        .shown = keys_shown(c, sample),
        .mask_at = batch_index_of_scores(&places, head, query),
    };
}

static int64_t key_at(const struct call *c, struct row row, int64_t key)
{
    return row.keys_at + key * tensor_width(&c->in[K]);
}

static double dot(const struct call *c, int a, int64_t a_at, int b, int64_t b_at)
{
    double sum = 0;

    for (int64_t n = 0; n < attention_of(c)->head_size; n++)
        sum += get(&c->in[a], a_at + n) * get(&c->in[b], b_at + n);
    return sum;
}

struct score {
    double value, slope; /* the latter by q . k */
};

static struct score score_of(const struct call *c, struct row row, int64_t key)
{
    double scale = attention_of(c)->scale, cap = attention_of(c)->softcap;
    double scaled = scale * dot(c, Q, row.at, K, key_at(c, row, key));

    if (row.shown && !row.shown[key])
        return (struct score){-INFINITY, 0};
    if (cap > 0)
        return (struct score){cap * tanh(scaled / cap), scale * (1 - pow(tanh(scaled / cap), 2))};
    return (struct score){scaled, scale};
}

/* A cache may hold as many keys as were declared. */
static struct workspace_size row_of_weights(const struct call *c)
{
    return (struct workspace_size){.bytes = c->in[K].shape->dim[1] * (int64_t)sizeof(double)};
}

REF_KERNEL(attention)
{
    double *weights = c->workspace;

    for (int64_t index = 0; index < tensor_count(&c->out[1]); index++) {
        struct row row = row_of(c, index);
        double max = -INFINITY, sum = 0;

        for (int64_t key = row.keys.begin; key < row.keys.end; key++) {
            weights[key] = score_of(c, row, key).value;
            max = fmax(max, weights[key]);
        }
        if (max == -INFINITY) { /* it sees no key */
            max = 0;
            sum = 1;
        }
        for (int64_t key = row.keys.begin; key < row.keys.end; key++) {
            sum += exp(weights[key] - max);
            weights[key] = exp(weights[key] - max) *
                           dropout_factor(c, attention_dropout(c), row.mask_at + key);
        }
        for (int64_t n = 0; n < attention_of(c)->head_size; n++) {
            double y = 0;

            for (int64_t key = row.keys.begin; key < row.keys.end; key++)
                y += weights[key] / sum * get(&c->in[V], key_at(c, row, key) + n);
            put(c, row.at + n, y);
        }
        set(&c->out[1], index, max + log(sum));
    }
}

static struct workspace_size wide_gradients(const struct call *c)
{
    int64_t count = tensor_count(&c->out[Q]) + 2 * tensor_count(&c->out[K]);

    return (struct workspace_size){.bytes = count * (int64_t)sizeof(double)};
}

REF_KERNEL(attention_grad)
{
    double *sums[3] = {c->workspace};

    if (!c->workspace) /* the pieces are empty */
        return;
    memset(c->workspace, 0, (size_t)wide_gradients(c).bytes);
    for (int i = K; i <= V; i++)
        sums[i] = sums[i - 1] + tensor_count(&c->out[i - 1]);
    for (int64_t index = 0; index < tensor_count(&c->in[LOGSUMEXP]); index++) {
        struct row row = row_of(c, index);
        double mean_effect = dot(c, DY, row.at, Y, row.at);

        for (int64_t key = row.keys.begin; key < row.keys.end; key++) {
            int64_t at = key_at(c, row, key);
            struct score score = score_of(c, row, key);
            double p = exp(score.value - get(&c->in[LOGSUMEXP], index));
            double kept = dropout_factor(c, attention_dropout(c), row.mask_at + key);
            double dscore = p * (kept * dot(c, DY, row.at, V, at) - mean_effect) * score.slope;

            for (int64_t n = 0; n < attention_of(c)->head_size; n++) {
                sums[Q][row.at + n] += dscore * get(&c->in[K], at + n);
                sums[K][at + n] += dscore * get(&c->in[Q], row.at + n);
                sums[V][at + n] += p * kept * get(&c->in[DY], row.at + n);
            }
        }
    }
    for (int i = Q; i <= V; i++)
        for (int64_t n = 0; n < tensor_count(&c->out[i]); n++)
            set(&c->out[i], n, sums[i][n]);
}

const struct kernel ref_attention[] = {
    {.op = &op_attention, .run = attention, .workspace = row_of_weights},
    {.op = &op_attention_grad, .run = attention_grad, .workspace = wide_gradients},
    {0},
};
