/* job.h: a compiled model with its data, memory and back end: what every command runs on. */
#ifndef APT_JOB_JOB_H
#define APT_JOB_JOB_H

#include "checkpoint/margins.h"
#include "data/dataset.h"
#include "execute/executor.h"
#include "host/resources.h"
#include "job/totals.h"
#include "weights/weights.h"

/* The caller sets arena, comm and config. job_close is safe at any later point. */
struct job {
    struct arena *arena;
    struct comm *comm;
    const struct config *config;

    text_table commits; /* of what came from the hub, as in hub/fetch.h */
    struct model_source model;
    struct dataset dataset;
    const struct stored_weights *weights; /* those that will be loaded, or NULL */
    int texts;                            /* that are generated together; 0 means 1 */
    struct reader reader;
    bool read_failed; /* on this rank; see feed_check */
    struct error read_failure;
    struct resources resources;
    struct plan *plan;
    struct memplan *memplan;
    void *memory;
    struct backend backend;
    struct executor executor;
    struct originals originals; /* set, before the weights are filled, by a job that saves */
    struct base_record base;    /* likewise, if the model has an adapter */
    struct margins reference;   /* DPO's; see reference.h */
    struct trace trace;
    int64_t *updates;       /* that each parameter's optimizer state has seen */
    int64_t *targets;       /* a batch's counts, by data input */
    struct totals totals;   /* of the last batch, or of a validation */
    bool (*failed_sums)[2]; /* likewise, under train.exact: as in struct batch_context */
    int32_t *row;           /* room for one sample of any input */
};

/* All are collective, and fail on every rank or on none. */

/* Compiles for job->model and job->dataset.spec, and checks the memory and the data's ids. */
int job_compile(struct job *job, enum purpose purpose, struct error *err);
/* Reserves the memory and starts the back end. The weights are then zero. */
int job_start(struct job *job, struct error *err);

/* Loads starting weights, and draws a new adapter and model.fresh. There is a note if the
 * vocabulary grows, and a warning if the weights were trained in another model. */
int job_load(struct job *job, const struct stored_weights *weights, struct error *err);
/* The same, or if there are none, draws them from the seed. */
int job_fill(struct job *job, const struct stored_weights *weights, struct error *err);

/* Checks this rank's share of the data's ids against the compiled model. Not collective. */
int job_check_data(struct job *job, struct error *err);

void job_close(struct job *job);

#endif
