/* messages.h: a row's messages and tools, from how people store them to how templates take
 * them. */
#ifndef APT_ROWS_CHAT_MESSAGES_H
#define APT_ROWS_CHAT_MESSAGES_H

#include "rows/chat/format.h"
#include "rows/tally.h"

/* A new tool or call, as OpenAI wraps them: {"type": "function", "function": ...}. */
json_t *typed_function(json_t *function);

/* Both change the row. The first comes first, since tools choose the template. */
int chat_prepare_tools(json_t *row, struct row_outcome *outcome, struct error *err);
int chat_prepare_messages(struct arena *arena, const struct chat_format *format, json_t *row,
                          struct row_outcome *outcome, struct error *err);

#endif
