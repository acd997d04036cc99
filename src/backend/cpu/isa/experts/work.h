/* work.h: what the experts' kernels work with, a block of one expert's rows at a time.
 *
 * If the experts are small and many, each thread takes its own. Otherwise all threads share each
 * product, so that an expert that gets every token takes no longer for each. The bits are the same
 * either way: the results of a round of blocks wait in a buffer, and then go to their tokens. */
#ifndef APT_BACKEND_CPU_ISA_EXPERTS_WORK_H
#define APT_BACKEND_CPU_ISA_EXPERTS_WORK_H

#include "backend/cpu/isa/experts/tasks.h"

/* An epilogue is given the first member, and so finds the rest. */
struct work {
    struct call call;
    const struct backend *backend;
    struct sorted_picks sorted;
    int64_t width, ffn; /* of a token, and of a hidden row */

    /* Of the kernels that give each token a result: that of each row in a round, and their sums. */
    int64_t round_rows;
    struct matrix results, sums;

    /* For a block: its tokens, and its hidden rows or their gradients. */
    int64_t block_rows;
    struct matrix tokens, hidden;
    struct adapters_room adapters;

    /* Under train.exact. The second counts in picks. Results are exact, unless an adapter adds to
     * them: then the hidden features are whole, and a pick's result is one leaf of its token's. */
    struct depth_leaves feature_leaves, row_leaves;

    /* Each lies within the last. */
    struct range round;
    struct task task;
    struct range rows; /* the block */
};

typedef void block_fn(const struct work *work);

struct workspace_size ISA(experts_workspace)(const struct call *call);
/* Sorts the picks. */
struct work ISA(experts_work)(const struct backend *backend, const struct call *call);

/* These three gather each block's tokens, and call `run`. A task's blocks come in order. */

/* Also makes that output from the blocks' results, if the call has it. */
void ISA(for_each_block_of_rows)(const struct work *work, int output, block_fn *run);
/* A task has all of its expert's rows, and some of the features. */
void ISA(for_each_block_of_features)(const struct work *work, block_fn *run);
/* A task is a whole expert, and all threads share it. */
void ISA(for_each_shared_block)(const struct work *work, block_fn *run);

/* If it has an epilogue, its result has no gaps. It may be empty. */
void ISA(block_product)(const struct work *work, struct product product);

#endif
