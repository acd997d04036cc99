/* checkpoint.h: saving a job, and finding and loading what it saved. All are collective. */
#ifndef APT_RUNTIME_CHECKPOINT_H
#define APT_RUNTIME_CHECKPOINT_H

#include "runtime/job.h"
#include "store/run_folder.h"

/* Each rank writes the pieces that it owns. If this fails, the older checkpoints are whole. */
int checkpoint_save(struct job *job, const char *run, const struct progress *progress,
                    text_table identity, struct error *err);

struct resume_point {
    struct stored_weights *weights; /* NULL if the run has no checkpoint */
    step_list damaged;              /* newer checkpoints that were passed over */
};

/* Finds the newest sound checkpoint, and names each damaged one. Changes nothing. A run whose
 * checkpoints are all damaged is an error, and never a fresh start. */
int checkpoint_latest(struct job *job, const char *run, struct resume_point *point,
                      struct error *err);

/* Loads the weights and the optimizer state, under any layout. */
int checkpoint_restore(struct job *job, const struct stored_weights *stored, struct error *err);

#endif
