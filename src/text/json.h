/* json.h: reading, comparing and writing Jansson's values, as Python has JSON. */
#ifndef APT_TEXT_JSON_H
#define APT_TEXT_JSON_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"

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
const char *json_huge_number(const json_t *value); /* NULL for any other value */

/* A file's text, which must be an object, read as json_parse does. The caller releases *object. */
int json_object_parse(const char *path, const char *text, json_t **object, struct error *err);
/* The same, but read as json_parse_exact does, and NaN becomes such an object too. */
int json_object_parse_with_nan(const char *path, const char *text, json_t **object,
                               struct error *err);

/* For a file: indented, with no more digits than are needed, and a last newline. */
const char *json_text(struct arena *arena, const json_t *json);

/* False if either is NULL. 1 and 1.0 are alike. */
bool json_values_differ(const json_t *a, const json_t *b);

/* Removes the members that are null from objects at any depth, and counts them. */
int64_t json_drop_nulls(json_t *value);

#endif
