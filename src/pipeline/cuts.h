/*
 * cuts.h: assigns layers to stages.
 *
 * Requires: a forward graph.
 * Ensures:  every stage has a layer; layers, nodes, values and masters have their stage; and no
 *           value flows to an earlier stage.
 * Method:   stages are runs of layers in declared order, or in the nearest order that obeys the
 *           pins. Without parallel.cuts, dynamic programming finds the cuts whose slowest stage is
 *           fastest, and among those the most even. A stage pays for its layers, for what crosses
 *           its two cuts, and for the reductions that they force. A language model's loss
 *           stays with its head, unless there is no other way.
 */
#ifndef APT_PIPELINE_CUTS_H
#define APT_PIPELINE_CUTS_H

#include "cost/cost.h"
#include "parallel/layout.h"

struct weights_load {
    double parameters; /* that are not frozen */
    double frozen_bytes;
};

/* What a run of layers holds on one rank, for one micro-batch. */
struct load {
    struct weights_load dense, experts;
    /* These are kept for the backward pass: */
    double activation_bytes;
    double picked_bytes, pickable_bytes; /* hidden rows: for each pick, and for each expert */
};

/* Automatic cuts keep every stage within the limit, or as near to it as they can. */
struct stage_memory {
    double (*bytes)(const void *context, int stage, struct load load);
    const void *context;
    double limit;   /* 0 for none */
    double largest; /* set by automatic cuts: the bytes of the fullest stage */
};

/* `named` is parallel.cuts, or NULL. `machines` are by mesh. */
int cuts_assign(struct graph *graph, const struct layout *layout, const struct setting *named,
                const struct machine *const *machines, struct stage_memory *memory,
                struct error *err);

/* The name that parallel.cuts would give the stage's start. */
const char *stage_first_layer(const struct graph *graph, int stage);

#endif
