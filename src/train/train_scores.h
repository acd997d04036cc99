/* train_scores.h: the validation losses that a run keeps: its starting weights', and its best.
 * They compare with later ones only while the samples stay the same. */
#ifndef APT_TRAIN_TRAIN_SCORES_H
#define APT_TRAIN_TRAIN_SCORES_H

#include "train/train.h"

/* Collective, once rank 0 has the identity. Forgets those that no longer compare. `saved` is NULL
 * for a new run. */
void scores_settle(struct training *training, const struct manifest *saved);
/* Takes the loss after the current step. */
void scores_add(struct training *training, double loss);
/* Gives them, with a warning if training has made the model worse. */
void scores_announce(const struct training *training);

#endif
