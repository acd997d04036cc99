/*
 * sync.h: where each parameter's gradient adds up, and when it is reduced.
 *
 * Requires: accumulate nodes without outputs, as autodiff leaves them.
 * Ensures:  each parameter that gets a gradient has it in `gradient`, placed as its master.
 * Method:   every micro-batch's gradient is brought to the parameter's accumulator placement. What
 *           is still partial there is reduced after the last micro-batch adds to it, or in the
 *           epilogue. A tied weight has an accumulator on each stage, and the epilogue adds them in
 *           stage order.
 */
#ifndef APT_PARALLEL_SYNC_H
#define APT_PARALLEL_SYNC_H

#include "graph/graph.h"
#include "parallel/layout.h"

void sync_gradients(struct graph *graph, const struct layout *layout);

#endif
