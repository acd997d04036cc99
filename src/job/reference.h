/*
 * reference.h: DPO's reference model, which is the model that the run started from. It scores the
 * pairs beforehand, in the job's own memory, and job->reference keeps their margins.
 *
 * Only the pairs that a job will read are scored, in the batches in which it will first read them.
 * Checkpoints carry the margins, so the starting weights are needed again only for new pairs.
 *
 * Ranks: all are collective, and fail on every rank or on none.
 */
#ifndef APT_JOB_REFERENCE_H
#define APT_JOB_REFERENCE_H

#include "job/feed.h"

/* Pairs without a margin, each once: the training data's, and then the validation data's. */
struct unscored {
    sample_list pairs;
    LIST(uint64_t) keys;
    int training; /* how many of them */
    int done;     /* by reference_score */
};

/* What tells one reference model from another. A new run's is made of its settings and its loaded
 * weights, which may be NULL. That of a run which turns to DPO is its checkpoint, as it is. */
uint64_t reference_checksum(const struct config *config, const struct stored_weights *weights);
uint64_t reference_checksum_as_saved(const struct stored_weights *checkpoint);

/* Takes the margins that the weights carry, if they are a checkpoint that has any. */
int reference_restore(struct job *job, const struct stored_weights *weights, struct error *err);

/* Of those training samples, and of all that are validated. */
int reference_find_unscored(struct job *job, sample_list training, struct unscored *unscored,
                            struct error *err);

/* Fills the job's parameters with the starting model of its settings, in order to score those
 * pairs. It refuses any other model than the one that gave the job's margins so far. */
int reference_load(struct job *job, const struct unscored *unscored, struct error *err);

/* Under the weights that the job has now. It is asked after each batch but the last, and leaves
 * unscored->done short if it was interrupted. */
int reference_score(struct job *job, struct unscored *unscored, struct interruption interruption,
                    struct error *err);

/* For a job that is compiled and not yet started, whose model may differ from the starting model of
 * `config` in its adapter or its types. A job of that model scores the pairs, and is closed again.
 * `config` is NULL if there is no such model. */
int reference_score_apart(struct job *job, const struct config *config, struct unscored *unscored,
                          struct error *err);

#endif
