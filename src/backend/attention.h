/* attention.h: the indices that every back end's attention kernels need. */
#ifndef APT_BACKEND_ATTENTION_H
#define APT_BACKEND_ATTENTION_H

#include "backend/backend.h"
#include "ops/attention.h"

static inline const struct attention_settings *attention_of(const struct call *call)
{
    return SETTINGS(call->node, attention);
}

static inline double attention_dropout(const struct call *call)
{
    return dropout_rate(call, attention_of(call)->dropout);
}

/* The local key head that a local query head reads. */
static inline int64_t key_head_of(const struct call *call, int64_t head)
{
    const struct attention_settings *s = attention_of(call);

    return (tensor_first_column(&call->in[0]) / s->head_size + head) / s->group_size -
           tensor_first_column(&call->in[1]) / s->head_size;
}

/* Each is zeroed if it is absent. */
static inline const struct tensor *attention_positions(const struct call *call)
{
    return &call->in[call->node->op == &op_attention ? 3 : 6];
}

static inline const struct tensor *attention_origins(const struct call *call)
{
    return attention_positions(call) + 1;
}

static inline const struct tensor *attention_mask(const struct call *call)
{
    return attention_positions(call) + 2;
}

/* One sample's part of it, by local key, in the device's memory: 0 hides a key. May be NULL. */
static inline const int32_t *keys_shown(const struct call *call, int64_t sample)
{
    const struct tensor *mask = attention_mask(call);

    return mask->data ? (const int32_t *)mask->data + sample * mask->pitch : NULL;
}

/* All that decides which range of keys each query of a sample sees. A GPU takes it by value. */
struct key_mask {
    bool causal;
    int64_t window;           /* 0 for none */
    int64_t first_query;      /* the global index of the first local query */
    struct range keys;        /* the global indices of the local keys */
    const int32_t *positions; /* by local query, in the device's memory; may be NULL */
};

static inline struct key_mask key_mask_of(const struct call *call, int64_t sample)
{
    const struct range queries = call->in[0].box.at[1];
    const int32_t *positions = (const int32_t *)attention_positions(call)->data;
    const struct key_mask mask = {
        .causal = attention_of(call)->causal,
        .window = attention_of(call)->window,
        .first_query = queries.begin,
        .keys = call->in[1].box.at[1],
        .positions = positions ? positions + sample * range_size(queries) : NULL,
    };

    return mask;
}

/*
 * The keys that the query at global index t sees, in global indices. With a window of 3:
 *
 *     t           0  1  2  3  4  5  6
 *     position    0  1  2  3  4  0  1
 *     first key   0  0  0  1  2  5  5
 *
 * The range is never empty, and neither end falls as t rises, so a block of queries sees from its
 * first's begin to its last's end. The local keys must include it.
 */
ON_HOST_AND_GPU static inline struct range keys_seen(const struct key_mask *mask, int64_t t)
{
    struct range seen = {.begin = 0, .end = mask->causal ? t + 1 : mask->keys.end};

    if (mask->positions)
        seen.begin = t - mask->positions[t - mask->first_query];
    if (mask->window)
        seen.begin = MAX(seen.begin, t - mask->window + 1);
    return seen;
}

/* The same from a local query to local keys. */
ON_HOST_AND_GPU static inline struct range local_keys_seen(const struct key_mask *mask,
                                                           int64_t query)
{
    struct range seen = keys_seen(mask, mask->first_query + query);

    seen.begin -= mask->keys.begin;
    seen.end -= mask->keys.begin;
    return seen;
}

/* Where one sample's scores lie in the whole batch's, [samples, heads, queries, keys], unpacked and
 * at the declared lengths. Dropout draws by that. A GPU's kernel takes it by value. */
struct score_places {
    int64_t heads, queries, keys;                       /* as declared */
    int64_t sample, first_head, first_query, first_key; /* global indices of the local first */
    const int32_t *origins; /* by local query, in the device's memory; may be NULL */
};

static inline struct score_places score_places_of(const struct call *call, int64_t sample)
{
    const struct tensor *q = &call->in[0], *k = &call->in[1];
    const int32_t *origins = (const int32_t *)attention_origins(call)->data;
    const struct score_places places = {
        .heads = attention_of(call)->heads,
        .queries = q->shape->dim[1],
        .keys = k->shape->dim[1],
        .sample = call->first_sample + q->box.at[0].begin + sample,
        .first_head = tensor_first_column(q) / attention_of(call)->head_size,
        .first_query = q->box.at[1].begin,
        .first_key = k->box.at[1].begin,
        .origins = origins ? origins + sample * tensor_dim(q, 1) : NULL,
    };

    return places;
}

/* For a local head and query, the index of the first local key's score. If that key comes before
 * the query's example, the index is right only once a seen key's offset is added. */
ON_HOST_AND_GPU static inline int64_t batch_index_of_scores(const struct score_places *p,
                                                            int64_t head, int64_t query)
{
    int64_t sample = p->sample, t = p->first_query + query, example_start = 0;

    if (p->origins) {
        sample = p->origins[query] / (int32_t)p->queries;
        example_start = t - (p->origins[query] - sample * p->queries);
    }
    return ((sample * p->heads + p->first_head + head) * p->queries + t - example_start) * p->keys +
           p->first_key - example_start;
}

#endif
