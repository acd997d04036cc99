/*
 * branch.h: --from: a new run that goes on from a checkpoint of another, its parent.
 *
 * A branch starts as a resume does, but reads the parent's checkpoint and writes in its own folder.
 * Once it has a checkpoint there, it resumes from that, and needs the parent no more.
 */
#ifndef APT_TRAIN_BRANCH_H
#define APT_TRAIN_BRANCH_H

#include "train/train.h"

/* Refuses a run folder that is the parent's. It comes before the lock, which writes there. */
int branch_check_folder(const struct training *training, struct error *err);

/* Opens and verifies the checkpoint, or a run folder's newest sound one. Collective. */
int branch_open(struct arena *arena, struct comm *comm, const char *from,
                struct stored_weights **parent, struct error *err);

/* Refuses a branch that would take no step. `steps` is 0 if it is not known. */
int branch_check_steps(const struct control *control, int64_t stop_at, struct error *err);

/* Makes the parent's progress the new run's own, and records where it came from. */
void branch_begin(struct training *training, const struct manifest *parent);

/* For a run that resumes from `own`: refuses a --from that is not where it began. */
int branch_check_same(const struct training *training, const struct manifest *own,
                      struct error *err);

#endif
