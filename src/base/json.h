/* json.h: what the readers of tokenizers, rows and templates ask of Jansson's values. */
#ifndef APT_BASE_JSON_H
#define APT_BASE_JSON_H

#include <jansson.h>

#include "base/buffer.h"

/* A string's bytes; empty for any other value. */
static inline struct document json_bytes(const json_t *value)
{
    return json_is_string(value) ? (struct document){NULL, json_string_value(value),
                                                     (int64_t)json_string_length(value)}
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

/* Reads any JSON value. If a whole number is too large for 64 bits, as Python may write it, all
 * numbers become reals. */
static inline json_t *json_parse(struct document text, json_error_t *problem)
{
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY;
    json_t *value = json_loadb(text.text, (size_t)text.size, flags, problem);

    if (!value && json_error_code(problem) == json_error_numeric_overflow)
        value = json_loadb(text.text, (size_t)text.size, flags | JSON_DECODE_INT_AS_REAL, problem);
    return value;
}

#endif
