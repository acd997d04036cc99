/* feed.h: runs the job's data through its executor. */
#ifndef APT_RUNTIME_FEED_H
#define APT_RUNTIME_FEED_H

#include "runtime/job.h"

/* All are collective. A file that cannot be read any more ends the job. */

struct training_batch {
    int64_t step, consumed; /* samples before this batch */
    double loss_scale;
    bool *non_finite; /* as in struct batch */
};

struct batch_result {
    double loss;     /* this rank's addend */
    int64_t targets; /* that the losses count; the samples, if none has integer targets */
};

/* Runs forward and backward, and leaves the gradients in the executor. */
struct batch_result feed_training_batch(struct job *job, struct training_batch batch);

/* Scores the validation data, or eval.samples of it. Every rank gets the whole loss. */
struct batch_result feed_validation(struct job *job);

#endif
