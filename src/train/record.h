/* record.h: run.json, which holds what `report` draws beside the metrics. It describes the latest
 * launch that had steps to take; apt-train(1) lists its members. All are collective. */
#ifndef APT_TRAIN_RECORD_H
#define APT_TRAIN_RECORD_H

#include "train/train.h"

int record_start(const struct training *training, text_table summary, struct error *err);

/* Around each step. They trace those that train.trace names, and time one early step's actions. */
void record_before_step(struct training *training);
int record_after_step(struct training *training, struct error *err);

/* Adds what the launch measured. */
void record_end(const struct training *training);

#endif
