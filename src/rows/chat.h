/* chat.h: a conversation to ids, by the tokenizer's chat template, with its answers marked. */
#ifndef APT_ROWS_CHAT_H
#define APT_ROWS_CHAT_H

#include "config/setting.h"
#include "rows/chat/format.h"
#include "rows/tally.h"
#include "rows/targets.h"

struct chat {
    struct chat_format plain;
    struct chat_format with_tools; /* the same, unless the tokenizer has a template for tools */
    const struct error *no_tools;  /* if not NULL, why that template cannot be used */
};

/* Gives the tokenizer the template that data.template names. */
int chat_choose_template(struct arena *arena, const struct setting *named,
                         struct tokenizer *tokenizer, struct error *err);

/* It borrows the tokenizer. */
int chat_open(struct arena *arena, const struct tokenizer *tokenizer, struct chat *chat,
              struct error *err);

/* The ids of the row's `messages`, with the assistant's marked from message `first_answer` on. The
 * row may have `tools`, `documents` and `chat_template_kwargs`, and is changed. The arena also gets
 * scratch memory. Errors have no place in the data. */
int chat_encode(struct arena *arena, const struct chat *chat, struct encoder *encoder, json_t *row,
                size_t first_answer, token_list *ids, struct row_outcome *outcome,
                struct error *err);

/* Appends the ids of a list of messages, up to where the next answer starts. It fails if the
 * template leaves out a system message. */
int chat_encode_messages(struct arena *arena, const struct chat *chat, json_t *messages,
                         token_list *ids, struct error *err);

/* The ids of a user's message in the chat template, up to where the answer starts. *stop becomes
 * the id that ends an answer, or NO_TOKEN. */
int chat_encode_prompt(struct arena *arena, const struct tokenizer *tokenizer,
                       struct document message, int32_t **ids, int64_t *count, int32_t *stop,
                       struct error *err);

#endif
