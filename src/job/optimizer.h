/* optimizer.h: the learning rate, the update, and fp16's loss scale. */
#ifndef APT_JOB_OPTIMIZER_H
#define APT_JOB_OPTIMIZER_H

#include "checkpoint/manifest.h"
#include "execute/executor.h"

/* In a run of `steps`. A share is rounded up. */
int64_t period_steps(struct period period, int64_t steps);

/* For step `step`, counted from 1, of `steps`. */
double learning_rate(const struct optimizer_config *optimizer, int64_t step, int64_t steps);

/* The gradients are multiplied by gradient_scale. `updates` has a count for each parameter. */
void optimizer_update(struct executor *executor, int64_t *updates, double lr,
                      double gradient_scale);

/* Halves the scale after an overflow, and doubles it after growth_interval clean steps. False if
 * the step overflowed at a scale of 1, where scaling cannot be the cause. */
bool loss_scale_adjust(const struct amp_config *amp, bool overflowed, struct progress *progress);

#endif
