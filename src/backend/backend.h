/* backend.h: what computes. A back end is a table of kernels; ref/ is the plain one that the
 * others are tested against. Kernels compute in fp32 or better, whatever their operands' types. */
#ifndef APT_BACKEND_BACKEND_H
#define APT_BACKEND_BACKEND_H

#include "base/random.h"
#include "graph/op.h"

/* This rank's piece of a value, row-major. It may be empty. */
struct tensor {
    void *data;
    enum dtype dtype;
    struct box box;            /* in the micro-batch's indices */
    const struct shape *shape; /* as declared */
    int64_t pitch; /* elements from row to row; differs from the width only if value.pads_rows */
};

/* What kernels may know of the batch that a micro-batch is part of. */
struct batch_context {
    int64_t seed, step;
    bool training; /* dropout is on */
    double loss_scale;
    int64_t samples;        /* that the losses are averaged over */
    const int64_t *targets; /* likewise, by data input */
    int64_t first_position; /* when generating: the earlier ones are in the cache */
};

struct call {
    const struct node *node;
    struct tensor in[MAX_INPUTS], out[MAX_OUTPUTS];
    bool accumulate; /* add to out[0]; only for weight gradients and KERNEL_COPY */
    const struct batch_context *batch;
    int64_t first_sample; /* of the micro-batch, in the batch */
};

/* One parameter's piece, and how to move it. Both rules are PyTorch's. */
struct update {
    int64_t count;
    float *weights, *moments[2];
    const float *gradient;
    double gradient_scale; /* clipping, over the loss scale */
    double lr, decay;
    double momentum;                      /* SGD; moments[0] is NULL without it */
    double betas[2], eps, corrections[2]; /* AdamW; corrections are 1 - beta^t */
};

struct backend;
typedef void kernel_fn(const struct backend *backend, const struct call *call);

struct backend {
    const char *description;
    double peak_flops; /* of a known card at the graph's precision, per second; else 0 */
    kernel_fn *kernels[KERNELS];
    void (*adamw)(const struct backend *backend, const struct update *update);
    void (*sgd)(const struct backend *backend, const struct update *update);
    double (*sum_squares)(const struct backend *backend, const float *x, int64_t count);
    /* out = the sum or maximum of two or more terms, in order. out may be one of them. */
    void (*combine)(void *out, const void *const *terms, int term_count, int64_t count,
                    enum dtype dtype, enum pending reduction);
    /* These four are NULL on the CPU. The functions wait for the kernels so far. */
    const struct gpu *gpu;
    void (*wait)(const struct backend *backend);
    void (*upload)(const struct backend *backend, void *to, const void *host, int64_t bytes);
    void (*download)(const struct backend *backend, void *host, const void *from, int64_t bytes);
    void (*close)(struct backend *backend); /* may be NULL */
    void *state;
};

static inline int64_t tensor_dim(const struct tensor *t, int dim)
{
    return range_size(t->box.at[dim]);
}

static inline int64_t tensor_count(const struct tensor *t)
{
    return box_count(&t->box);
}

/* A tensor taken as [rows, width]. */
static inline int64_t tensor_width(const struct tensor *t)
{
    return tensor_dim(t, t->box.ndims - 1);
}

static inline int64_t tensor_rows(const struct tensor *t)
{
    struct box rows = t->box;

    rows.ndims--;
    return box_count(&rows);
}

/* With any padding. */
static inline int64_t tensor_bytes(const struct tensor *t)
{
    return (t->box.ndims ? tensor_rows(t) * t->pitch : 1) * dtype_size(t->dtype);
}

/* Inputs first, then outputs. */
static inline struct tensor *call_operand(struct call *call, int operand)
{
    int inputs = call->node->ninputs;

    return operand < inputs ? &call->in[operand] : &call->out[operand - inputs];
}

static inline int64_t tensor_first_column(const struct tensor *t)
{
    return t->box.at[t->box.ndims - 1].begin;
}

/* The index of a row's first element in the whole batch, at the declared length. */
static inline int64_t batch_index_of_row(const struct call *call, const struct tensor *t,
                                         int64_t row)
{
    int last = t->box.ndims - 1;
    int64_t index = t->box.at[last].begin, stride = 1;

    for (int d = last - 1; d >= 0; d--) {
        stride *= t->shape->dim[d + 1];
        index += (t->box.at[d].begin + row % tensor_dim(t, d)) * stride;
        row /= tensor_dim(t, d);
    }
    return index + call->first_sample * stride;
}

/* The same for attention's scores, [samples, heads, queries, keys]. sample and head are local. */
static inline int64_t batch_index_of_scores(const struct call *call, int64_t sample, int64_t head,
                                            int64_t query)
{
    const struct tensor *q = &call->in[0], *k = &call->in[1];
    const struct attrs *attrs = &call->node->attrs;

    sample += call->first_sample + q->box.at[0].begin;
    head += tensor_first_column(q) / attrs->run;
    return ((sample * attrs->heads + head) * q->shape->dim[1] + query) * k->shape->dim[1];
}

/* The local key head that a local query head reads. */
static inline int64_t key_head_of(const struct call *call, int64_t head)
{
    const struct attrs *attrs = &call->node->attrs;

    return (tensor_first_column(&call->in[0]) / attrs->run + head) / attrs->share -
           tensor_first_column(&call->in[1]) / attrs->run;
}

/* How many keys a query sees. Queries that are fewer than the keys are the last positions. */
static inline int64_t keys_seen_by(const struct call *call, int64_t query)
{
    int64_t keys = tensor_dim(&call->in[1], 1);

    return call->node->attrs.causal ? keys - tensor_dim(&call->in[0], 1) + query + 1 : keys;
}

static inline double mse_weight(const struct call *c)
{
    return c->node->attrs.factor / (double)c->batch->samples;
}

static inline double dropout_rate(const struct call *call)
{
    return call->batch->training ? call->node->attrs.p : 0;
}

static inline struct random_stream dropout_stream(const struct call *call)
{
    return random_stream(call->batch->seed, call->node->layer->path, call->batch->step);
}

#endif
