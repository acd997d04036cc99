/* omissions.h: finds what a template has left out of a row. */
#ifndef APT_ROWS_CHAT_OMISSIONS_H
#define APT_ROWS_CHAT_OMISSIONS_H

#include "rows/chat/format.h"
#include "rows/tally.h"

/* Remarks on each kind. It fails if a message of an uncommon role is left out whole, as the
 * template then does not take that role. */
int chat_find_omissions(struct arena *arena, const struct chat_format *format, json_t *row,
                        const struct rendered *rendered, struct row_outcome *outcome,
                        struct error *err);

#endif
