/* json_text.h: paths and settings in JSON. They are any bytes, and a JSON string must be UTF-8:
 * json_string gives NULL for the rest, and a member that is set to NULL is left out. */
#ifndef APT_TEXT_JSON_TEXT_H
#define APT_TEXT_JSON_TEXT_H

#include <jansson.h>

#include "base/arena.h"

/* For people to read: a byte that is not UTF-8 becomes \xe9. */
json_t *json_legible(const char *text);

/* To be read back: such a byte becomes U+0000, which no C string holds, and its two hex digits. */
json_t *json_lossless(const char *text);
/* NULL if json_lossless cannot have made the value. */
const char *json_lossless_text(struct arena *arena, const json_t *value);

/* Prints the value as one line, with json_dumpf's flags. */
static inline void json_print_line(FILE *out, const json_t *value, size_t flags)
{
    json_dumpf(value, out, flags);
    fputc('\n', out);
}

#endif
