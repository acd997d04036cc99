/*
 * program.h: the finished graph, sorted into a program for each stage and kind of action, and the
 * links between meshes. All ranks of a mesh run the same programs, on their own pieces.
 *
 * Requires: every conversion is a node.
 * Ensures:  a transfer's output is read only after its wait, and nothing is in flight when a
 *           program ends.
 * Method:   a transfer starts where its bucket stands (bucketing.h) and is waited for by its first
 *           reader. To hide them behind compute, gathers of weights start two products early, and
 *           reductions of weight gradients are left in flight until two buckets' worth have
 *           gathered. The prologue's gathers, as ZeRO 1 and 2 have, move into the forward program,
 *           for the first micro-batch alone, except in a pipeline's later stages.
 */
#ifndef APT_PIPELINE_PROGRAM_H
#define APT_PIPELINE_PROGRAM_H

#include "parallel/collectives/bucket.h"
#include "pipeline/schedule.h"

enum instruction_kind { INSTRUCTION_RUN, INSTRUCTION_START, INSTRUCTION_WAIT };

struct instruction {
    enum instruction_kind kind;
    const struct node *node;     /* of a start or a wait: the bucket's first reshard */
    const struct bucket *bucket; /* NULL for a run */
};

typedef LIST(struct instruction) instruction_list;

/* All that it starts, waits for or runs. The list may point into the instruction. */
static inline const_node_list instruction_nodes(struct instruction *instruction)
{
    return instruction->bucket ? instruction->bucket->reshards
                               : (const_node_list){.at = &instruction->node, .count = 1};
}

/* Whether a program's node runs in its action for that micro-batch. */
static inline bool runs_in_micro_batch(const struct node *node, int micro, int micro_batches)
{
    return node->phase == PHASE_PROLOGUE
               ? micro == 0
               : node->phase != PHASE_REDUCE || micro == micro_batches - 1;
}

struct program {
    int stage;
    enum action_kind kind;
    instruction_list instructions;
};

/* A reshard between meshes. It starts after one program and must finish before the other. */
struct link {
    const struct node *node;
    const struct bucket *bucket; /* of that node alone */
    int from, to;                /* programs */
    bool per_step;               /* once, and not for each micro-batch */
};

struct programs {
    int count;
    struct program *at; /* by program_index */
    LIST(struct link) links;
    bucket_list buckets; /* those of all programs and links */
};

static inline int program_index(int stage, enum action_kind kind)
{
    return stage * ACTION_KINDS + (int)kind;
}

struct programs programs_build(const struct graph *graph, const struct layout *layout,
                               int64_t bucket_bytes);

#endif
