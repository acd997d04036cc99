/*
 * recompute.h: trades activation memory for a second forward pass.
 *
 * Requires: the backward pass exists, and reshards and fusion are done.
 * Ensures:  backward nodes read no value made inside a segment, but a copy made just in time from
 *           the segment's inputs. Each match of a pattern is a segment, on each stage.
 * Method:   the finished nodes are cloned, collectives and fused products too, so that the copy
 *           has the same bits.
 */
#ifndef APT_PASSES_RECOMPUTE_H
#define APT_PASSES_RECOMPUTE_H

#include "config/setting.h"
#include "graph/graph.h"

/* By layer: the number of its segment, or 0 for none. */
const int *recompute_segments(const struct graph *graph, setting_list patterns);
void recompute_run(struct graph *graph, const int *segment);

#endif
