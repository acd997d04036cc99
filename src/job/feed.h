/* feed.h: runs the job's data through its executor. */
#ifndef APT_JOB_FEED_H
#define APT_JOB_FEED_H

#include "job/job.h"

/* All are collective. A sample that cannot be read, or whose file has changed, sets
 * job->read_failed on that rank. The batch runs to its end with zeros, so that no rank is left
 * waiting, and nothing of it may be used. */

/* Fails on every rank, with the reason, once a read has failed on any. */
int feed_check(const struct job *job, struct error *err);

struct training_batch {
    int64_t step, consumed; /* samples before this batch */
    double loss_scale;
    bool *non_finite; /* as in struct batch */
    double *squares;  /* if not NULL: likewise; under train.exact the norm is among the totals */
};

struct batch_result {
    double loss;
    struct metric_list metrics; /* the graph's other outputs */
    int64_t targets;            /* that the losses count; for mse, elements */
    int64_t tokens; /* of a training batch, without padding; samples if they have no positions */
};

/* Runs forward and backward, and leaves the gradients in the executor. It gives only this rank's
 * parts of the outputs, and leaves them in job->totals for the step's one reduction. */
struct batch_result feed_training_batch(struct job *job, struct training_batch training);

/* Runs up to train.batch pairs forward, and gives every rank their margins under the weights that
 * the job has now. It needs no reference. */
int feed_margins(struct job *job, const struct sample *pairs, int64_t count, float *margins,
                 struct error *err);

/* The validation data's samples, or eval.samples of them. Not collective. */
int64_t feed_validation_samples(const struct job *job);
/* Every rank gets the whole outputs. Without targets the loss is NaN. A failed read ends the job.
 */
struct batch_result feed_validation(struct job *job);

/* Is asked between batches, on every rank, and gives all of them one answer. */
struct interruption {
    bool (*is_due)(void *owner);
    void *owner;
};

/* As feed_validation; false, with no result, if it was interrupted or a read failed. */
bool feed_validation_unless(struct job *job, struct interruption interruption,
                            struct batch_result *result);

#endif
