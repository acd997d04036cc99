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

/* As batch_index_of_row, for the scores: [samples, heads, queries, keys]. sample and head are
 * local. */
static inline int64_t batch_index_of_scores(const struct call *call, int64_t sample, int64_t head,
                                            int64_t query)
{
    const struct tensor *q = &call->in[0], *k = &call->in[1];
    const struct attention_settings *s = attention_of(call);

    sample += call->first_sample + q->box.at[0].begin;
    head += tensor_first_column(q) / s->head_size;
    return ((sample * s->heads + head) * q->shape->dim[1] + query) * k->shape->dim[1];
}

/* The local key head that a local query head reads. */
static inline int64_t key_head_of(const struct call *call, int64_t head)
{
    const struct attention_settings *s = attention_of(call);

    return (tensor_first_column(&call->in[0]) / s->head_size + head) / s->group_size -
           tensor_first_column(&call->in[1]) / s->head_size;
}

/* How many keys a query sees. Queries that are fewer than the keys are the last positions. */
static inline int64_t keys_seen_by(const struct call *call, int64_t query)
{
    int64_t keys = tensor_dim(&call->in[1], 1);

    return attention_of(call)->causal ? keys - tensor_dim(&call->in[0], 1) + query + 1 : keys;
}

#endif
