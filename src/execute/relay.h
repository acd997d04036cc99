/* relay.h: carries a run's inputs to a GPU and its results back, through pinned memory, so that
 * the host waits only once, at the end. On the CPU each function acts at once. */
#ifndef APT_EXECUTE_RELAY_H
#define APT_EXECUTE_RELAY_H

#include "backend/gpu.h"

/* One run of a timeline: a batch, or part of the validation data. */
struct batch {
    struct batch_context context;
    struct binding size;      /* at most train.batch samples */
    const int64_t *positions; /* if not NULL: by micro-batch, in place of size.positions */
    /* Fills the piece. Its dimension 0 counts from first_sample of the batch. */
    void (*read_input)(void *owner, const struct data_input *input, int64_t first_sample,
                       const struct tensor *piece);
    /* Is shown this rank's piece of the graph's result, for each micro-batch. */
    void (*take_output)(void *owner, const struct value *result, const struct tensor *piece);
    void *owner;
    bool *non_finite; /* if not NULL: by value id, set where a kernel writes such a number */
    double
        *squares; /* if not NULL: by parameter, this rank's addend of its gradient's square sum */
};

struct pinned_block {
    char *memory;
    int64_t size, used;
};

struct awaited_output {
    const struct value *result;
    struct tensor piece;
};

struct awaited_sum {
    double *total;
    const double *parts;
    int count;
};

/* Set the first two members, and zero the rest. */
struct relay {
    struct arena *arena;
    const struct backend *backend;
    LIST(struct pinned_block) blocks;
    int open_block;
    LIST(struct awaited_output) outputs;
    LIST(struct awaited_sum) sums;
};

void relay_input(struct relay *relay, const struct batch *batch, const struct call *call);
void relay_output(struct relay *relay, const struct batch *batch, const struct call *call);
/* Adds the sum of squares to *total. */
void relay_squares(struct relay *relay, const float *x, int64_t count, double *total);
/* Call once the GPU has done all that was queued. */
void relay_deliver(struct relay *relay, const struct batch *batch);

#endif
