/* train_changes.h: whether a job may go on from a checkpoint that was saved with other settings. */
#ifndef APT_TRAIN_TRAIN_CHANGES_H
#define APT_TRAIN_TRAIN_CHANGES_H

#include "train/train.h"

/* Once rank 0 has the identity. Changes are refused, unless the job amends or branches; then they
 * are told, and added to its amendments. Other parameters are always refused. Not collective. */
int train_changes_check(struct training *training, const struct stored_weights *stored,
                        struct error *err);

#endif
