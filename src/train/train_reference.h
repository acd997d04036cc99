/*
 * train_reference.h: gives a DPO run the reference's margin of every pair that it will read.
 *
 * Scoring can take a third as long as an epoch, so it stops on request as the steps do. The margins
 * so far are kept in the run folder, at the pace of checkpoint.every, for a job with the same
 * settings to go on from. A stop is a failure whose cause is ECANCELED.
 *
 * Ranks: both are collective. Under another objective they do nothing.
 */
#ifndef APT_TRAIN_TRAIN_REFERENCE_H
#define APT_TRAIN_TRAIN_REFERENCE_H

#include "train/train.h"

/* Once the mix is settled, and before the checkpoint's weights are restored, since new pairs need
 * the starting weights in their place. */
int train_reference_resume(struct training *training, const struct stored_weights *saved,
                           struct error *err);
/* Once the folder is claimed. Unless the run has a reference already, that is the weights that the
 * job has now, from `start` or if that is NULL from the seed. */
int train_reference_begin(struct training *training, const struct stored_weights *start,
                          struct error *err);

#endif
