/*
 * question.h: a row of multiple choice, as an example for each choice.
 *
 * The ids are those that lm-evaluation-harness scores. Prompt and choice are joined by a space and
 * tokenized together, and the choice's tokens are those beyond the count that the prompt has alone,
 * without its trailing white space.
 */
#ifndef APT_SOURCES_QUESTION_H
#define APT_SOURCES_QUESTION_H

#include "rows/row.h"

struct question {
    LIST(token_list) choices;  /* each after the prompt, with ANSWER_BIT in its own ids */
    const int64_t *characters; /* of each choice, as it was written */
    int answer;
    bool is_cut; /* the prompt has lost its start */
};

/* Gives the row's keys our names. A row that has another shape is no question. */
bool row_is_question(json_t *row, const struct recipe *recipe);

/* An example has at most seq_len + 1 ids. Errors have no place. */
int question_encode(struct arena *arena, const struct recipe *recipe, struct encoder *encoder,
                    json_t *row, int64_t seq_len, struct question *question, struct error *err);

/* What stands before a text that nothing else precedes; NO_TOKEN if the tokenizer has none. */
int32_t recipe_opening_token(const struct recipe *recipe);

#endif
