/* recipe.h: the settings by which text becomes ids. */
#ifndef APT_ROWS_RECIPE_H
#define APT_ROWS_RECIPE_H

#include "rows/chat.h"
#include "rows/row_shapes.h"

/* Threads share it. */
struct recipe {
    const struct tokenizer *tokenizer;
    const char *field; /* the key that makes every row a document; may be NULL */
    column_list columns;
    bool ends_documents; /* without it, a document's ids are just the tokenizer's */
    int32_t end; /* of a row: the end token, else a newline for bytes and chars, else NO_TOKEN */
    int64_t pair_length; /* if not 0, rows are preference pairs, and this is data.seq_len */
    struct chat chat;
    const struct error *no_chat; /* if not NULL, why chat rows are refused */
};

struct recipe recipe_make(struct arena *arena, const struct tokenizer *tokenizer, const char *field,
                          bool ends_documents);

/* The keys of a row that may be read. */
name_list recipe_keys(struct arena *arena, const struct recipe *recipe);

/* All that decides a row's ids, besides the tokenizer's own identity. */
struct document recipe_identity(struct arena *arena, const struct recipe *recipe);

#endif
