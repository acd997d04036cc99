/* backend.h: what computes. A back end is a table of kernels; ref/ is the plain one that the
 * others are tested against. Kernels compute in fp32 or better, whatever their operands' types. */
#ifndef APT_BACKEND_BACKEND_H
#define APT_BACKEND_BACKEND_H

#include "base/random.h"
#include "graph/op.h"

#ifdef __CUDACC__
#define ON_HOST_AND_GPU __host__ __device__
#else
#define ON_HOST_AND_GPU
#endif

/* This rank's piece of a value, row-major. It may be empty. An absent input's is all zeros. */
struct tensor {
    void *data;
    enum dtype dtype;
    struct box box;            /* in the micro-batch's indices */
    const struct shape *shape; /* as declared */
    int64_t pitch;       /* elements from row to row; more than the width if padded or stacked */
    int64_t counted;     /* of the data's targets on a GPU: how many are not negative */
    const void *on_host; /* of the data's inputs on a GPU: a copy that the host can read */
};

/* What kernels may know of the batch that a micro-batch is part of. */
struct batch_context {
    int64_t seed, step;
    bool training; /* dropout is on */
    double loss_scale;
    int64_t samples;        /* that the losses are averaged over */
    const int64_t *targets; /* likewise, by data input */

    /* For train.exact, whose steps go by these; backend/exact.h. */
    int64_t tokens, fewest_targets; /* with all padding; that any loss is averaged over */
    bool (*failed_sums)[2];         /* by layer: in its forward pass, and in its backward pass */

    /* For the update. */
    double lr, gradient_scale; /* the latter is clipping, over the loss scale */
    const int64_t *updates;    /* by parameter: how many it has had, with this one */
};

/* Scratch memory for one call, in bytes. It starts as garbage, aligned as a tensor is. */
struct workspace_size {
    int64_t bytes;      /* the memory plan lends them to this node alone */
    int64_t per_thread; /* for each CPU thread; the same for all nodes, so that it stays cached */
};

enum { WORKSPACE_ALIGNMENT = 256 };

struct call {
    const struct node *node;
    struct tensor in[MAX_INPUTS], out[MAX_OUTPUTS];
    bool accumulate; /* add to the node's accumulated_outputs */
    const struct batch_context *batch;
    int64_t first_sample;    /* of the micro-batch, in the batch */
    void *workspace;         /* NULL unless the kernel asked for one */
    char *thread_workspaces; /* [backend.threads][thread_pitch] */
    int64_t thread_pitch;
    /* In generation: one text's recurrent state, which the kernel brings up to date. It is garbage
     * if the operands start at position 0. Otherwise NULL. */
    float *state;
};

struct backend;

/* How one back end computes one op. The op's file gives the operands and the formula. */
struct kernel {
    const struct op *op;
    void (*run)(const struct backend *backend, const struct call *call);

    /* These two may be NULL. Each is shown a call at its largest size, with no data and no batch.
     * The first goes by that alone, since `plan` asks it too, on any machine. */
    struct workspace_size (*workspace)(const struct call *call);
    /* Once for each node, before the job's memory is reserved. Gives a warning, or NULL. */
    const char *(*prepare)(const struct backend *backend, const struct call *call);
};

/* Searches tables that each end with a zeroed entry, as far as a NULL one. Zeroed if none has it.
 */
struct kernel kernel_find(const struct kernel *const *tables, const struct op *op);
/* Rounded up to WORKSPACE_ALIGNMENT. */
struct workspace_size kernel_workspace(struct kernel kernel, const struct call *call);

struct backend {
    const char *description;
    double peak_flops; /* of a known card at the graph's precision, per second; else 0 */
    int threads;       /* that share a CPU kernel */
    bool is_on_trial;  /* prepare leaves out its own checks, so that selftest sees any fault */
    struct kernel (*kernel)(const struct backend *backend,
                            const struct op *op); /* as kernel_find */
    double (*sum_squares)(const struct backend *backend, const float *x, int64_t count);
    /* Adds the squares of x / step, which are whole numbers, to a base/math/wide_sum.h. NULL
     * where train.exact cannot run. */
    void (*add_exact_squares)(const struct backend *backend, const float *x, int64_t count,
                              double step, double *digits);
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

/* Fails if the back end has no kernel for the call's op. *warning may be set to NULL. */
int backend_prepare(const struct backend *backend, const struct call *call, const char **warning,
                    struct error *err);

static inline void backend_run(const struct backend *backend, const struct call *call)
{
    backend->kernel(backend, call->node->op).run(backend, call);
}

static inline struct tensor tensor_at(void *data, const struct value *value, struct box piece)
{
    return (struct tensor){.data = data,
                           .dtype = value->dtype,
                           .box = piece,
                           .shape = &value->shape,
                           .pitch = value_pitch(value, &piece)};
}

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

/* In memory, of the element that has this index among all in the piece. */
static inline int64_t tensor_offset(const struct tensor *t, int64_t index)
{
    int64_t width = t->box.ndims ? tensor_width(t) : 1;

    return t->pitch <= width ? index : index / width * t->pitch + index % width;
}

/* Of integers in the host's memory. */
static inline int64_t tensor_count_not_negative(const struct tensor *t)
{
    int64_t counted = 0;

    for (int64_t i = 0, count = tensor_count(t); i < count; i++)
        counted += ((const int32_t *)t->data)[i] >= 0;
    return counted;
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

/* Those of the operands, as an op's costs take them. */
void call_pieces(const struct call *call, struct box pieces[MAX_INPUTS + MAX_OUTPUTS]);

static inline int64_t tensor_first_column(const struct tensor *t)
{
    return t->box.at[t->box.ndims - 1].begin;
}

/* Of a row of x, [samples, positions, ...]: what `positions` says, or without them its index in the
 * sample. Only for tensors in the host's memory. */
static inline int64_t position_of_row(const struct tensor *x, const struct tensor *positions,
                                      int64_t row)
{
    return positions->data ? ((const int32_t *)positions->data)[row]
                           : x->box.at[1].begin + row % tensor_dim(x, 1);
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

/* The same in the unpacked batch, if there are origins. They must be in the host's memory. */
static inline int64_t unpacked_index_of_row(const struct call *call, const struct tensor *t,
                                            const struct tensor *origins, int64_t row)
{
    if (!origins->data)
        return batch_index_of_row(call, t, row);
    return ((const int32_t *)origins->data)[row] * shape_width(t->shape) + tensor_first_column(t);
}

/* For an op that is set to drop with probability p. */
static inline double dropout_rate(const struct call *call, double p)
{
    return call->batch->training ? p : 0;
}

static inline struct random_stream dropout_stream(const struct call *call)
{
    return random_stream(call->batch->seed, call->node->layer->path, call->batch->step);
}

#endif
