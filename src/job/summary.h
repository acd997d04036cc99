/* summary.h: a job in a few lines, for the start of its log and for its report. */
#ifndef APT_JOB_SUMMARY_H
#define APT_JOB_SUMMARY_H

#include "job/job.h"

/* Collective. The run's steps and their samples are 0 unless the job trains. */
text_table summary_of(const struct job *job, int64_t steps, int64_t samples);

/* The value in force of each key that has one, and of each of the model's vars. */
struct resolved_setting {
    const char *key, *value;
    const char *origin; /* "given", "chosen" or "default" */
};

typedef LIST(struct resolved_setting) resolved_list;

resolved_list summary_settings(const struct job *job, int64_t steps);

#endif
