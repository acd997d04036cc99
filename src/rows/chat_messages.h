/* chat_messages.h: a row's messages and tools, from how people store them to how templates take
 * them. */
#ifndef APT_ROWS_CHAT_MESSAGES_H
#define APT_ROWS_CHAT_MESSAGES_H

#include "rows/chat_format.h"
#include "rows/tally.h"

/* Tables keep lists and objects as JSON text. If the member is a string, it becomes what that
 * spells; if it is blank or null, it goes. */
int member_parse_text(json_t *holder, const char *key, struct error *err);
/* If the member is a number, it becomes its text. */
void member_spell_number(struct arena *arena, json_t *holder, const char *key);

/* A new tool or call, as OpenAI wraps them: {"type": "function", "function": ...}. */
json_t *typed_function(json_t *function);

/* Both change the row. The first comes first, since tools choose the template. */
int chat_prepare_tools(json_t *row, struct row_outcome *outcome, struct error *err);
int chat_prepare_messages(struct arena *arena, const struct chat_format *format, json_t *row,
                          struct row_outcome *outcome, struct error *err);

#endif
