/* restore.h: finding and loading what a run saved. All are collective. */
#ifndef APT_SAVE_RESTORE_H
#define APT_SAVE_RESTORE_H

#include "checkpoint/checkpoint_open.h"
#include "checkpoint/run_folder.h"
#include "job/job.h"

struct resume_point {
    struct stored_weights *weights; /* NULL if the run has no checkpoint */
    step_list damaged;              /* newer checkpoints that were passed over */
};

/* Finds the newest sound checkpoint, and names each damaged one. Changes nothing. A run whose
 * checkpoints are all damaged is an error, and never a fresh start. */
int checkpoint_latest(struct arena *arena, struct comm *comm, const char *run, enum whose_run whose,
                      struct resume_point *point, struct error *err);
/* Opens and verifies that one checkpoint, whatever its folder is called. */
int checkpoint_named(struct arena *arena, struct comm *comm, const char *path,
                     struct stored_weights **weights, struct error *err);

/* Loads the weights and the optimizer state, under any layout. */
int checkpoint_restore(struct job *job, const struct stored_weights *stored, struct error *err);

#endif
