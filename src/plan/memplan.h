/*
 * memplan.h: gives every tensor of one rank a fixed offset in one mapping.
 *
 * Requires: a compiled plan.
 * Ensures:  buffers live together never overlap. A transfer's operands and staging stay live from
 *           its start to its wait. On a GPU every offset is a multiple of BLOCK_ALIGNMENT.
 * Method:   values that share storage form a buffer. Buffers that the same programs and links
 *           touch form a frame; a program's own temporaries are packed within theirs. Each frame
 *           has an instance for each micro-batch, and the instances are packed along the timeline.
 * Memory:   borrows plan; the result belongs to arena.
 * Ranks:    not collective.
 */
#ifndef APT_PLAN_MEMPLAN_H
#define APT_PLAN_MEMPLAN_H

#include "plan/plan.h"

struct location {
    int frame;
    int64_t offset; /* within the frame */
};

struct frame {
    int64_t size;
    bool per_step;             /* one instance serves all micro-batches */
    int64_t *instance[PASSES]; /* offsets in the arena, by micro-batch */
};

struct memplan {
    const struct plan *plan;
    struct rank_coords coords;
    struct location *values;  /* by value id */
    struct location *staging; /* by the id of a reshard's output */
    LIST(struct frame) frames;

    /* The four parts add up to the total. */
    int64_t total_bytes, parameter_bytes, gradient_bytes, state_bytes, activation_bytes;
};

struct memplan *memplan_build(struct arena *arena, const struct plan *plan,
                              struct rank_coords coords);

/* Plays each pass, and fails if a tensor would be overwritten while it is still needed. */
int memplan_verify(const struct memplan *memplan, struct error *err);

static inline int64_t memplan_offset(const struct memplan *memplan, struct location location,
                                     enum pass pass, int micro)
{
    const struct frame *frame = &memplan->frames.at[location.frame];

    return frame->instance[pass][frame->per_step ? 0 : micro] + location.offset;
}

#endif
