/* batch_io.h: carries a run's inputs to a GPU and its results back, through pinned memory, so that
 * the host waits only once, at the end. On the CPU each function acts at once. */
#ifndef APT_EXECUTE_BATCH_IO_H
#define APT_EXECUTE_BATCH_IO_H

#include "backend/gpu.h"

/* One run of a timeline: a batch, or part of the validation data. */
struct batch {
    struct batch_context context;
    struct binding size;      /* at most train.batch samples */
    const int64_t *positions; /* if not NULL: by micro-batch, in place of size.positions */
    /* Fills the piece. Its dimension 0 counts from first_sample of the batch. */
    void (*read_input)(void *owner, const struct data_input *input, int64_t first_sample,
                       const struct tensor *piece);
    /* Is shown this rank's piece of the graph's result, for each micro-batch, counted likewise. */
    void (*take_output)(void *owner, const struct value *result, int64_t first_sample,
                        const struct tensor *piece);
    void *owner;
    bool *non_finite; /* if not NULL: by value id, set where a kernel writes such a number */
    /* If not NULL: by parameter, this rank's addend of its gradient's sum of squares. */
    double *squares;
};

struct pinned_block {
    char *memory;
    int64_t size, used;
};

struct awaited_output {
    const struct value *result;
    int64_t first_sample;
    struct tensor piece;
};

struct awaited_sum {
    double *total;
    const double *parts;
    int count;
};

struct batch_io {
    struct arena *arena;
    const struct backend *backend;

    /* These start as zeros. */
    LIST(struct pinned_block) blocks;
    int open_block;
    LIST(struct awaited_output) outputs;
    LIST(struct awaited_sum) sums;
};

/* What a GPU's host knows of an input, as struct tensor has it. It holds until the batch finishes.
 */
struct host_input {
    const void *on_host;
    int64_t counted;
};

struct host_input batch_io_input(struct batch_io *io, const struct batch *batch,
                                 const struct call *call);
void batch_io_output(struct batch_io *io, const struct batch *batch, const struct call *call);
/* Adds the sum of squares to *total. */
void batch_io_squares(struct batch_io *io, const float *x, int64_t count, double *total);
/* Hands over the outputs and the sums. Call once the GPU has caught up. */
void batch_io_finish(struct batch_io *io, const struct batch *batch);

#endif
