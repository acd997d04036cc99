/*
 * memplan.h: gives every tensor of one rank a fixed offset in one mapping.
 *
 * Requires: a compiled plan.
 * Ensures:  buffers live together never overlap. A transfer's operands and staging stay live from
 *           its start to its wait, and a kernel's workspace for its node alone.
 *           On a GPU every offset is a multiple of BLOCK_ALIGNMENT.
 * Method:   values that share storage form a buffer. Buffers that the same programs and links
 *           touch form a frame; a program's own temporaries are packed within theirs. Each frame
 *           has an instance for each micro-batch, and the instances are packed along the timeline.
 * Memory:   borrows plan; the result belongs to arena.
 * Ranks:    not collective.
 */
#ifndef APT_PLAN_MEMPLAN_H
#define APT_PLAN_MEMPLAN_H

#include "backend/backend.h"
#include "plan/plan.h"

enum { NO_FRAME = -1 }; /* of a workspace that no kernel asked for */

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
    struct location *values;     /* by value id */
    struct location *staging;    /* by the id of a bucket's first output */
    struct location *workspaces; /* by node id */
    LIST(struct frame) frames;
    int64_t thread_bytes; /* for each of the CPU's threads, beyond the total */

    /* The four parts add up to the total. */
    int64_t total_bytes, parameter_bytes, gradient_bytes, state_bytes, activation_bytes;
};

struct memplan *memplan_build(struct arena *arena, const struct plan *plan,
                              struct rank_coords coords);

/* Plays each pass, and fails if a tensor would be overwritten while it is still needed. */
int memplan_verify(const struct memplan *memplan, struct error *err);

/* The node's call at its planned size, without data, and what its kernel asks for that. */
struct call planned_call(const struct plan *plan, struct rank_coords coords,
                         const struct node *node);
struct workspace_size planned_workspace(const struct plan *plan, struct rank_coords coords,
                                        const struct node *node);

int64_t planned_staging(const struct plan *plan, struct rank_coords coords,
                        const struct bucket *bucket);

/* The threads' workspaces come last, so that no other offset depends on how many there are. */
static inline int64_t memplan_bytes(const struct memplan *memplan, int threads)
{
    return round_up(memplan->total_bytes, WORKSPACE_ALIGNMENT) + threads * memplan->thread_bytes;
}

static inline int64_t memplan_offset(const struct memplan *memplan, struct location location,
                                     enum pass pass, int micro)
{
    const struct frame *frame = &memplan->frames.at[location.frame];

    return frame->instance[pass][frame->per_step ? 0 : micro] + location.offset;
}

#endif
