/* kernel_trial.h: one node on drawn inputs, to compare back ends with the reference or time them.
 */
#ifndef APT_SELFTEST_KERNEL_TRIAL_H
#define APT_SELFTEST_KERNEL_TRIAL_H

#include "backend/backend.h"
#include "plan/plan.h"

/* The node's call on the rank's pieces, in the host's memory. A weight gradient is added to its
 * output if `seed` is odd. */
struct call trial_draw(struct arena *arena, const struct plan *plan, struct rank_coords coords,
                       const struct node *node, int64_t seed);

/* Runs the call, and gives it with its results in new memory. Outputs start as NaN, unless they are
 * added to, and so does the workspace. If `seconds` is not NULL, it runs until its time is known.
 */
int trial_run(struct arena *arena, const struct backend *backend, const struct call *call,
              struct call *result, double *seconds, struct error *err);

/* The largest difference over the largest expected magnitude; NaN if either has one. For
 * integers, 1 if any differ. */
double trial_error(const struct tensor *got, const struct tensor *expected);
/* Two units in the last place of a 16-bit type; for fp32, room for a long sum's rounding, which an
 * update does not need. */
double trial_tolerance(const struct node *node, int output);

#endif
