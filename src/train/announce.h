/* announce.h: tells the user what will run, and how it ended. All are collective. */
#ifndef APT_TRAIN_ANNOUNCE_H
#define APT_TRAIN_ANNOUNCE_H

#include "report/progress.h"
#include "train/train.h"

void announce_job(const struct job *job);
/* Once the run folder is claimed. `resumed_from` is a checkpoint, or NULL. */
int announce_training(const struct training *training, const char *resumed_from, struct error *err);
/* For progress_report. */
struct progress_meter announce_meter(const struct training *training);
/* After a validation's line: the named sets' losses, and the prompts' completions. */
void announce_validation(const struct training *training, struct set_losses sets);
void announce_end(const struct training *training, enum stop_reason reason);

#endif
