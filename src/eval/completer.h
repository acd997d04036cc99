/*
 * completer.h: completes eval.prompts with the weights that a training job has now.
 *
 * Generation runs on one rank, so rank 0 keeps a second job on its CPU, with a copy of the weights.
 * The training job's graph, memory and results are then the same with prompts as without, under any
 * layout and on any device.
 */
#ifndef APT_EVAL_COMPLETER_H
#define APT_EVAL_COMPLETER_H

#include "generate/generate.h"
#include "job/feed.h"

/* A zeroed one may be closed. All but `has_frozen` is rank 0's. */
struct completer {
    struct job job;
    struct generation generation;
    bool has_frozen;    /* those weights were copied, and never change */
    struct arena arena; /* of the texts */
    byte_list *texts;   /* by prompt, from the last completer_run */
};

/* The host memory that it takes on rank 0, for `plan`. It refuses what completer_open would, as
 * far as that needs no tokenizer. */
int completer_estimate(struct arena *arena, const struct plan *training, int64_t *bytes,
                       struct error *err);

/* These two are collective, and do nothing without eval.prompts. The second is false if it was
 * interrupted, which is asked after each token. */
int completer_open(struct completer *completer, const struct job *training, struct error *err);
bool completer_run(struct completer *completer, const struct job *training,
                   struct interruption interruption);
void completer_close(struct completer *completer);

#endif
