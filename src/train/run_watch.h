/*
 * run_watch.h: what a job does when its run folder is changed under it.
 *
 *   moved or renamed        it goes on in the folder's new place, with a warning
 *   emptied, or unlocked    it puts the lock and the metrics back at its next save
 *   removed, or taken       it saves in a new folder beside the old one, and fails
 */
#ifndef APT_TRAIN_RUN_WATCH_H
#define APT_TRAIN_RUN_WATCH_H

#include "train/train.h"

/* Rank 0's, at the start. Locks the folder, or checks that t->run is still the one that it locked.
 */
int run_watch_lock(struct training *t, struct error *err);
/* Collective. Opens rank 0's folder on the other ranks. */
int run_watch_share(struct training *t, struct error *err);

/* Rank 0's, at each step. After a move, it sets t->run. */
bool run_watch_is_lost(struct training *t);
/* Rank 0's, before each save. */
int run_watch_sync_metrics(struct training *t, struct error *err);

/* Collective. Describes the loss in *loss, if there is one. `cause` is the errno of the failure
 * that ended the steps, or 0. */
bool run_watch_agree_on_loss(struct training *t, int cause, struct error *loss);
/* Collective, after a loss. Makes a new folder the run's, and gives it the metrics so far. */
int run_watch_start_rescue(struct training *t, struct error *err);

#endif
