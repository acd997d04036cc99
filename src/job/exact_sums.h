/* exact_sums.h: what train.exact adds to a batch: the scale of its steps, the gradient's exact
 * norm, and the sums that failed. */
#ifndef APT_JOB_EXACT_SUMS_H
#define APT_JOB_EXACT_SUMS_H

#include "job/job.h"

/* These two do nothing without train.exact. The first comes once the targets are counted. The
 * second leaves this rank's failures in job->totals, and if asked its part of the norm. */
void exact_sums_start(struct job *job, struct batch_context *context);
void exact_sums_finish(struct job *job, const struct batch_context *context, bool with_norm);

/* These come once the totals are summed over the ranks. The norm is NaN if any sum failed. */
bool exact_sums_failed(const struct job *job);
double exact_sums_norm(const struct job *job);

/* Says where the batch first went wrong, in the order of the layers and so under any layout.
 * `non_finite` is as in struct batch, or NULL. Collective. */
const char *exact_sums_describe_failure(const struct job *job, const bool *non_finite);
/* For a pass that only scores: fails with that, if exact_sums_failed. Collective. */
int exact_sums_check(const struct job *job, const char *when, struct error *err);

#endif
