/* predictor.h: scores the token that follows each of several texts, in shared runs of the graph. */
#ifndef APT_GENERATE_PREDICTOR_H
#define APT_GENERATE_PREDICTOR_H

#include "generate/sampling.h"
#include "job/job.h"

/* From one run to the next it may only grow, unless `cached` is zeroed. Without ids it is idle. */
struct predicted_text {
    const int32_t *ids;
    int64_t length;
    struct range cached;       /* the part whose keys and values are kept */
    struct scored_token *next; /* the logits, after each run */
};

/* The job is compiled for PURPOSE_GENERATE, and sees at most a text's seq_len last tokens. */
struct predictor {
    struct job *job;
    bool pads;       /* each text to the declared length, which the model needs */
    int64_t choices; /* a model's vocabulary may be padded beyond its tokenizer's */
    int count;
    struct predicted_text *texts;
};

/* For job->texts texts. */
struct predictor predictor_start(struct job *job);
void predictor_run(struct predictor *predictor);

#endif
