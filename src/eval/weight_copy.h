/* weight_copy.h: brings a job's weights together in a job of rank 0 alone, as they are kept. */
#ifndef APT_EVAL_WEIGHT_COPY_H
#define APT_EVAL_WEIGHT_COPY_H

#include "job/job.h"

/* What the other job must be compiled with, so that each parameter has the same type in both. */
struct stored_types weight_copy_types(const struct graph *from);

/* Collective over from->comm. `to` is on the CPU, and only rank 0's is looked at. */
void weight_copy(const struct job *from, const struct job *to, bool with_frozen);

#endif
