/*
 * update.h: appends the optimizer's step to the graph, as nodes of PHASE_UPDATE.
 *
 * Requires: each gradient is reduced, and placed as its master.
 * Ensures:  every parameter with a gradient has a group, its state, and nodes that overwrite both
 *           the state and the master. They get reshards, memory and times as other nodes do.
 *           Under Muon, all but the hidden matrices (hidden_matrices.h) get AdamW.
 * Fails:    if a group's pattern names no parameter that trains, or a group is left with none.
 */
#ifndef APT_PASSES_UPDATE_H
#define APT_PASSES_UPDATE_H

#include "config/config.h"
#include "graph/graph.h"

int update_append(struct graph *graph, const struct optimizer_config *config, struct error *err);

/* After that: the optimizer's keys that no parameter's update reads. config.c has already dealt
 * with those that could have no effect in any model. */
name_list update_notices(struct arena *arena, const struct graph *graph,
                         const struct config *config);

#endif
