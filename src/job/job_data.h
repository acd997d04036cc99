/* job_data.h: opens a job's data, so that text is tokenized once and not once for each rank. */
#ifndef APT_JOB_JOB_DATA_H
#define APT_JOB_JOB_DATA_H

#include "job/job.h"

/* Collective; fails on every rank or on none. `loaded` is as for dataset_open. If a signal cuts it
 * short, it says so, and fails with the cause ECANCELED. */
int job_open_data(struct job *job, const struct tokenizer *loaded, struct error *err);

#endif
