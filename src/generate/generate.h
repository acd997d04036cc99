/* generate.h: continues a text, one token at a time, on one rank. */
#ifndef APT_GENERATE_GENERATE_H
#define APT_GENERATE_GENERATE_H

#include <stdio.h>

#include "generate/sampling.h"
#include "job/job.h"

/* Scores the token that follows a text, which may only grow from one run to the next. The job is
 * compiled for PURPOSE_GENERATE, and sees at most its seq_len last tokens. */
struct predictor {
    struct job *job;
    struct scored_token *next; /* the logits, after each run */
    int64_t choices;           /* a model's vocabulary may be padded beyond its tokenizer's */
    struct range cached;       /* the part of the text whose keys and values are kept */
    const int32_t *fed;        /* the ids of the pass that is running */
};

struct predictor predictor_start(struct job *job);
void predictor_run(struct predictor *predictor, const int32_t *ids, int64_t length);

struct generation {
    const int32_t *prompt;
    int64_t prompt_length; /* at least 1 */
    const char *echo;      /* written first */
    int64_t most_tokens;
    id_list ends; /* each ends the text, and is not written */
    struct sampling sampling;
};

/* Writes each character as soon as it is whole. */
int generate_text(struct job *job, const struct generation *generation, FILE *out,
                  struct error *err);

#endif
