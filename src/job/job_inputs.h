/* job_inputs.h: a job that starts from stored weights, which may bring a model and a tokenizer. */
#ifndef APT_JOB_JOB_INPUTS_H
#define APT_JOB_JOB_INPUTS_H

#include "job/job.h"

/* Reads the model and opens the data. `start` is what the job loads or resumes from, or NULL.
 * Collective. */
int job_read_from(struct job *job, const struct stored_weights *start, struct error *err);
/* The same for a job that has its dataset already. */
int job_read_model(struct job *job, const struct stored_weights *start, struct error *err);

/* The files that the job's checkpoints carry, for sample and export. */
attachment_list job_attachments(const struct job *job, const struct stored_weights *start);

/* A checkpoint's identity, to compare with the job's. It leaves model.layers out if both texts
 * describe the same computation. */
text_table job_saved_identity(const struct job *job, const struct stored_weights *saved);

#endif
