/* chat_history.h: the messages of a chat so far, from which the prompt of each answer is made. */
#ifndef APT_GENERATE_CHAT_HISTORY_H
#define APT_GENERATE_CHAT_HISTORY_H

#include "generate/generate.h"
#include "rows/chat.h"

/* It is the arena's. */
struct chat_history {
    struct chat chat;
    json_t *messages; /* any system message, and then exchanges: the user's and an answer */
};

/* `system` may be NULL. */
int chat_history_open(struct arena *arena, const struct tokenizer *tokenizer, const char *system,
                      struct chat_history *history, struct error *err);

/* For the answer to a user's message that follows the history. Its ids are in `arena`. */
int chat_history_prompt(struct arena *arena, struct chat_history *history, struct document message,
                        struct loc loc, struct prompt *prompt, struct error *err);

void chat_history_add(struct chat_history *history, struct document message,
                      struct document answer);
/* Of the oldest exchange. False if there is none. */
bool chat_history_forget(struct chat_history *history);

#endif
