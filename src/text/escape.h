/* escape.h: makes any bytes safe to show. What a terminal would obey becomes an escape that a
 * person can read: control characters and those that reorder text as in JSON (\n, \u001b, \u202e),
 * so that JSON stays JSON, and a byte that is not UTF-8 as \xe9. All else stays, backslashes
 * included. */
#ifndef APT_TEXT_ESCAPE_H
#define APT_TEXT_ESCAPE_H

#include "base/buffer.h"

/* The text as one line. */
const char *escape_line(struct arena *arena, const char *text);

/* Appends the text, with its newlines and tabs, and gives how many bytes of it were taken. Unless
 * it `is_all`, what may be the start of a character is left for the next call. */
int64_t escape_lines(struct arena *arena, struct document text, bool is_all, byte_list *escaped);

#endif
