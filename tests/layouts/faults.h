/* faults.h: errors that only a job of several ranks in 16 bits makes, to show that they are caught.
 *
 *   dropped-addend   a 16-bit sum over ranks leaves out its last addend
 *   scaled-gradient  under mp, the smallest parameter's gradient is 3% too large
 *   narrow-sum       an fp32 sum over ranks is rounded to fp16's precision
 */
#ifndef APT_TESTS_LAYOUTS_FAULTS_H
#define APT_TESTS_LAYOUTS_FAULTS_H

#include "job/job.h"

/* Each plants its part of the fault that LAYOUTS_FAULT names, if any. */
void fault_before_steps(struct job *job);
void fault_after_steps(const struct job *job);

#endif
