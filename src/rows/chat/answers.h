/*
 * answers.h: finds the tokens of an answer in a rendered conversation.
 *
 * An answer is all that the template wrote for that message, through the token that ends it, except
 * the template's own text that the generation prompt also has.
 *
 *     the prompt      ... tide?<|im_end|>\n<|im_start|>assistant\n<think>\n
 *     the whole       ... tide?<|im_end|>\n<|im_start|>assistant\n<b>At noon.<|im_end|>\n
 *     its turns       0   0                1                      1                    1
 *     the answer                                                  ^^^^^^^^^^^^^^^^^^^^^
 *
 * The message's own text is never taken for the prompt's, however alike they are, and no token with
 * any text of another message is ever part of an answer.
 */
#ifndef APT_ROWS_CHAT_ANSWERS_H
#define APT_ROWS_CHAT_ANSWERS_H

#include "rows/chat/format.h"

struct placed_text {
    const struct tokenizer *tokenizer;
    struct rendered rendered;
    token_list ids, ends; /* the byte at which each token ends */
};

int place_tokens(struct arena *arena, struct encoder *encoder, struct rendered rendered,
                 struct placed_text *placed, struct error *err);

/* For the trials: of a question with the generation prompt, and of one that is answered. */
int32_t find_opening(const struct placed_text *prompt);
int32_t find_closing(const struct placed_text *answered, const struct chat_format *format);

/* By message. */
struct answer {
    bool counts;
    const struct rendered *prompt; /* one that follows a message of the same role */
    bool is_ended;                 /* set if a special token ends it */
};

/* Sets ANSWER_BIT in the ids of the answers that count. */
void mark_answers(struct arena *arena, struct placed_text *placed, const struct chat_format *format,
                  struct answer *answers, int count);

/* Where the data has a begin or end token right beside the template's, leaves one of the two.
 * It keeps the marks and not the ends, and tells whether there was any. */
bool drop_doubled_tokens(struct placed_text *placed, const struct chat_format *format);

#endif
