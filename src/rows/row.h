/* row.h: one row, as JSON text, to ids. */
#ifndef APT_ROWS_ROW_H
#define APT_ROWS_ROW_H

#include "rows/recipe.h"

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
