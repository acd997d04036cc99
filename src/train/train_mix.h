/* train_mix.h: gives a run its place in each source of the training data. */
#ifndef APT_TRAIN_TRAIN_MIX_H
#define APT_TRAIN_TRAIN_MIX_H

#include "train/train.h"

/* Collective, once rank 0 has the sources' fingerprints. `saved` is NULL for a new run. */
int train_mix_settle(struct training *training, const struct manifest *saved, struct error *err);
/* Before each step, on every rank: takes the weights of a phase that starts with it. */
void train_mix_follow_phases(struct training *training);

#endif
