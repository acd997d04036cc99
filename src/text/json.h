/* json.h: what the readers of tokenizers, rows and templates ask of Jansson's values. */
#ifndef APT_TEXT_JSON_H
#define APT_TEXT_JSON_H

#include <jansson.h>

#include "base/buffer.h"

/* A string's bytes; empty for any other value. */
static inline struct document json_bytes(const json_t *value)
{
    return json_is_string(value) ? (struct document){.name = NULL,
                                                     .text = json_string_value(value),
                                                     .size = (int64_t)json_string_length(value)}
                                 : text_of("");
}

/* The member, unless it is absent or null. */
static inline json_t *json_given(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);

    return json_is_null(value) ? NULL : value;
}

static inline const char *json_member_text(const json_t *object, const char *key)
{
    return json_bytes(json_object_get(object, key)).text;
}

static inline bool json_flag(const json_t *object, const char *key, bool otherwise)
{
    const json_t *value = json_given(object, key);

    return value ? json_is_true(value) : otherwise;
}

/* Reads any JSON value, and what Python adds: NaN is null, and a number that is infinite, or whole
 * and beyond 64 bits, is the nearest real. */
json_t *json_parse(struct document text, json_error_t *problem);
/* The same, but such a number becomes an object, for which json_huge_number gives its spelling. */
json_t *json_parse_exact(struct document text, json_error_t *problem);
/* The same, and NaN becomes such an object too. */
json_t *json_parse_with_nan(struct document text, json_error_t *problem);
const char *json_huge_number(const json_t *value); /* NULL for any other value */

/* Removes the members that are null from objects at any depth, and counts them. */
int64_t json_drop_nulls(json_t *value);

#endif
