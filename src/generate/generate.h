/* generate.h: continues texts, one token at a time, on one rank. */
#ifndef APT_GENERATE_GENERATE_H
#define APT_GENERATE_GENERATE_H

#include "generate/predictor.h"

struct prompt {
    struct loc loc;
    const int32_t *ids;
    int64_t length;  /* at least 1 */
    bool opens_text; /* nothing is written before what follows it */
};

typedef LIST(struct prompt) prompt_list;

struct generation {
    prompt_list prompts;
    int64_t most_tokens;
    id_list ends; /* each ends a text, and is not written */
    struct sampling sampling;

    /* Is given each character of a prompt's continuation as soon as it is whole. Prompts start in
     * order, and end in any. False ends the generation. */
    bool (*write)(void *owner, int prompt, struct document text, bool is_last);
    void *owner;
};

int generation_check(const struct graph *graph, const struct generation *generation,
                     struct error *err);
/* When a text ends, the next prompt takes its place. A prompt's draws depend on its index alone. */
void generation_run(struct job *job, const struct generation *generation);

#endif
