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

/* Is asked between batches, on every rank, and gives all of them one answer. */
struct interruption {
    bool (*is_due)(void *owner);
    void *owner;
};

/* Of a sample's targets together; of a pair, the chosen answer's and then the rejected one's. */
struct sample_score {
    double log_probability[2];
    int64_t targets[2];
};

struct score_request {
    source_list sources;
    sample_list samples; /* of those */
    struct interruption interruption;
    struct sample_score *scores; /* zeroed, by sample, if the job's data has scores_rows; or NULL */
};

/* Runs the samples forward, and gives every rank the whole outputs. Without targets the loss is
 * NaN. False, with no result, if it was interrupted, or a read or an exact sum failed. */
bool feed_score(struct job *job, struct score_request request, struct batch_result *result);

#endif
