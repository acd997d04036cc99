/* row.h: one line of JSONL to ids. */
#ifndef APT_CORPUS_ROW_H
#define APT_CORPUS_ROW_H

#include "corpus/chat.h"
#include "corpus/tally.h"

/* How text becomes ids. Threads share it. */
struct recipe {
    const struct tokenizer *tokenizer;
    const char *field; /* the key that makes every row a document; may be NULL */
    bool ends_documents;
    int32_t end; /* of a row: the end token, else a newline for bytes and chars, else NO_TOKEN */
    struct chat chat;
    const struct error *no_chat; /* if not NULL, why chat rows are refused */
};

struct recipe recipe_make(struct arena *arena, const struct tokenizer *tokenizer, const char *field,
                          bool ends_documents);

/* All that decides a row's ids, besides the tokenizer's own identity. */
struct document recipe_identity(struct arena *arena, const struct recipe *recipe);

/* Appends what follows a text file's last id. */
void recipe_end_file(struct arena *arena, const struct recipe *recipe, token_list *ids);

/* Appends the row's ids; those of an example's answers have ANSWER_BIT. Errors have no place. */
int row_encode(struct arena *arena, const struct recipe *recipe, struct encoder *encoder,
               struct document line, token_list *ids, struct row_outcome *outcome,
               struct error *err);

#endif
