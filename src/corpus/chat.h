/* chat.h: a conversation to ids, by the tokenizer's chat template. */
#ifndef APT_CORPUS_CHAT_H
#define APT_CORPUS_CHAT_H

#include "config/setting.h"
#include "jinja/template.h"
#include "tokenizer/encoder.h"

/* Set in the ids of an example that count in the loss. */
enum { ANSWER_BIT = 1 << 30 };

struct chat {
    const struct bpe *bpe;
    const struct template *template;
    struct added_token closing; /* it ends an answer */
};

/* Gives the tokenizer the template that data.template names. */
int chat_choose_template(struct arena *arena, const struct setting *named,
                         struct tokenizer *tokenizer, struct error *err);

int chat_open(struct arena *arena, const struct tokenizer *tokenizer, struct chat *chat,
              struct error *err);

/* The ids of the messages, with the assistant's marked from message `first_answer` on. The row may
 * have `tools` and `chat_template_kwargs`. Errors have no place in the data. */
int chat_encode(struct arena *arena, const struct chat *chat, struct encoder *encoder,
                const json_t *row, json_t *messages, size_t first_answer, token_list *ids,
                struct error *err);

/* The ids of a user's message in the chat template, up to where the answer starts. *stop becomes
 * the id that ends an answer. */
int chat_encode_prompt(struct arena *arena, const struct tokenizer *tokenizer,
                       struct document message, int32_t **ids, int64_t *count, int32_t *stop,
                       struct error *err);

#endif
