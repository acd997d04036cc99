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

/* An empty one becomes the token that stands between documents, and so starts one. */
int prompt_fill(struct arena *arena, const struct tokenizer *tokenizer, struct prompt *prompt,
                struct error *err);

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

/* Continues the only prompt, with the draws of prompt `index`, and gives the tokens written. The
 * predictor has one text, whose cache holds *cached, before and after; a prompt that starts with
 * those ids does not compute them again. */
int64_t generation_run_turn(struct predictor *predictor, const struct generation *generation,
                            int index, token_list *cached);

#endif
