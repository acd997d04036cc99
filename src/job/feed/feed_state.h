/* feed_state.h: one pass of the feed over some samples, and what the feed's files share. */
#ifndef APT_JOB_FEED_FEED_STATE_H
#define APT_JOB_FEED_FEED_STATE_H

#include "data/packing.h"
#include "job/feed.h"

/* Each length that occurs needs routes of its own, and on a GPU kernels, so lengths are rounded up
 * to a multiple of a step. */
enum { MOST_LENGTHS = 64, LENGTH_STEP = 8, GPU_LENGTH_STEP = 64 };

struct feed {
    struct job *job;
    source_list sources;
    const struct sample *samples; /* NULL when training */
    int64_t first;                /* the batch's first sample, among those or in training order */
    packed_rows rows;             /* of a batch with examples, while it runs; else none */
    double (*sums)[2]; /* if not NULL: this rank's addends of OUTPUT_SUMS, by sample and position */

    /* Only while the reference is scored. */
    double *margins; /* by pair: the sum of this rank's copies of it; after those, their counts */
    int64_t pair_count;
};

/* Replicas have the same output, and only its owner counts it. */
static inline bool feed_owns_some(const struct job *job, const struct value *part)
{
    struct box owned = plan_owned_piece(job->plan, job->memplan->coords, part);

    return box_count(&owned) > 0;
}

/* inputs.c. An index counts from the batch's first sample. */

struct sample feed_sample_at(const struct feed *feed, int64_t index);
/* Gives zeros once a read has failed. */
void feed_read_sample(const struct feed *feed, int64_t index, const struct data_input *input,
                      struct box box, void *out);
/* A batch's read_input, whose owner is a feed. */
void feed_read_input(void *owner, const struct data_input *input, int64_t first_sample,
                     const struct tensor *piece);
/* Ends a run of reads. A file that has changed is the better reason for any failure in them. */
void feed_confirm_reads(struct job *job);

/* batch.c */

/* Sets what the losses are averaged over, and gives the total of targets. Collective. */
int64_t feed_start_batch(struct feed *feed, int64_t samples, struct batch *batch);
/* Gives the number of tokens without padding. Collective. */
int64_t feed_run_batch(struct feed *feed, enum pass pass, struct batch batch);
/* A batch's take_output, which adds to job->totals. */
void feed_take_total(void *owner, const struct value *part, int64_t first_sample,
                     const struct tensor *piece);
struct batch_result feed_result(const struct job *job, int64_t targets, int64_t tokens);

#endif
