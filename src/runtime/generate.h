/* generate.h: continues a text, one token at a time, on one rank. */
#ifndef APT_RUNTIME_GENERATE_H
#define APT_RUNTIME_GENERATE_H

#include <stdio.h>

#include "runtime/job.h"

struct sampling {
    double temperature; /* 0 takes the likeliest token */
    int64_t top_k;      /* 0 for all */
    double top_p;
    int64_t seed;
};

struct scored_token {
    double score;
    int32_t id;
};

/* Draws from the tokens, whose scores are logits and are overwritten. `uniform` is in [0, 1). */
int32_t sampling_draw(const struct sampling *sampling, struct scored_token *tokens, int64_t count,
                      double uniform);

/* The job is compiled for PURPOSE_GENERATE. Each token takes a pass over the last seq_len. */
int generate_text(struct job *job, const char *prompt, int64_t count,
                  const struct sampling *sampling, FILE *out, struct error *err);

#endif
