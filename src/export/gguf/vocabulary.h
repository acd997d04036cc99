/* vocabulary.h: a tokenizer as one of llama.cpp's two: "gpt2", which merges bytes by a list of
 * pairs, and "llama", which merges characters by each token's score. */
#ifndef APT_EXPORT_GGUF_VOCABULARY_H
#define APT_EXPORT_GGUF_VOCABULARY_H

#include "export/gguf/contents.h"
#include "tokenizer/bpe/bpe.h"

/* llama.cpp finds control and user-defined tokens in a text before it splits that, and prints no
 * control token. */
enum token_type {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
    TOKEN_BYTE,
};

struct vocabulary {
    struct gguf_contents *c;
    const struct tokenizer *tokenizer;
    token_list chat; /* the ids of a question in the chat template; empty without one */

    /* For each of the model's rows. A row without a token has a NULL text. */
    int size;
    struct document *texts;
    int32_t *types;
};

#define CANNOT_TOKENIZE(v, format, ...)                                                  \
    CANNOT_EXPORT((v)->c,                                                                \
                  "llama.cpp would give other ids than this tokenizer: " format "; use " \
                  "--format hf",                                                         \
                  __VA_ARGS__)

/* Each adds its keys, and fills in the tokens that are not there yet, as the added ones are. */
int vocabulary_of_bytes(struct vocabulary *v);
int vocabulary_of_characters(struct vocabulary *v);

#endif
