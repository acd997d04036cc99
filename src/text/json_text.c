/* json_text.c: escapes the bytes that are not UTF-8. */
#include "text/json_text.h"

#include <stdio.h>
#include <stdlib.h>

#include "text/unicode.h"

static struct document escape(struct arena *arena, struct document text, struct document mark)
{
    byte_list out = {0};

    for (int64_t at = 0, start = 0; at < text.size; start = at) {
        char digits[3];

        if (utf8_next(text, &at) >= 0) {
            bytes_add(arena, &out, text.text + start, at - start);
            continue;
        }
        bytes_add(arena, &out, mark.text, mark.size);
        bytes_add(arena, &out, digits,
                  snprintf(digits, sizeof digits, "%02x", (uint8_t)text.text[start]));
    }
    return text_of_bytes(out);
}

static json_t *escaped_string(const char *text, struct document mark)
{
    struct arena arena = {0};
    struct document escaped = escape(&arena, text_of(text), mark);
    json_t *string = json_stringn(escaped.text, (size_t)escaped.size);

    arena_free(&arena);
    return string;
}

json_t *json_legible(const char *text)
{
    return escaped_string(text, text_of("\\x"));
}

json_t *json_lossless(const char *text)
{
    return escaped_string(text, (struct document){.text = "\0", .size = 1});
}

const char *json_lossless_text(struct arena *arena, const json_t *value)
{
    if (!json_is_string(value))
        return NULL;

    const char *at = json_string_value(value), *end = at + json_string_length(value);
    char *text = arena_alloc(arena, end - at + 1, 1), *out = text;
    while (at < end) {
        if (*at) {
            *out++ = *at++;
            continue;
        }

        long byte = end - at < 3 ? 0 : strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
        if (byte < 0x80)
            return NULL;
        *out++ = (char)byte;
        at += 3;
    }
    return text;
}
