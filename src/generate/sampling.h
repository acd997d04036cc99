/* sampling.h: draws a token from logits, by temperature, top-k and top-p. */
#ifndef APT_GENERATE_SAMPLING_H
#define APT_GENERATE_SAMPLING_H

#include "base/base.h"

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

#endif
