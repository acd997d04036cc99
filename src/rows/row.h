/* row.h: one row, as JSON text, to ids. */
#ifndef APT_ROWS_ROW_H
#define APT_ROWS_ROW_H

#include "rows/chat.h"
#include "rows/row_shapes.h"

/* How text becomes ids. Threads share it. */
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

/* Around a text file's ids. The first appends those of its first piece. */
int recipe_begin_file(struct arena *arena, const struct recipe *recipe, struct encoder *encoder,
                      struct document text, token_list *ids, struct error *err);
void recipe_end_file(struct arena *arena, const struct recipe *recipe, token_list *ids);

/* Appends the row's ids; those of an example's answers have ANSWER_BIT. A pair gives two examples,
 * the chosen one first. Errors have no place. */
int row_encode(struct arena *arena, const struct recipe *recipe, struct encoder *encoder,
               struct document line, token_list *ids, struct row_outcome *outcome,
               struct error *err);

#endif
