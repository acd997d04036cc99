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
/* Rank 0's: makes the run folder's link lead to the best checkpoint, which is saved. */
void scores_link_best(const struct training *training);
/* Whether eval.patience has ended the run. */
bool scores_exhaust_patience(const struct training *training);
/* Whether the run has ended, by that or with its last step. */
bool training_is_done(const struct training *training);
/* Gives them, with a warning if training has made the model worse. */
void scores_announce(const struct training *training);

#endif
