/* json.c: JSON as Python writes it. Text that Jansson refuses is read again, with the numbers that
 * it cannot hold spelled in another way. */
#include "text/json.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

/* The only key of an object that stands for such a number. No writer has a reason to use it. */
#define SPELLING_KEY "\177number"

/* Which numbers become such objects. */
enum spelled { SPELLED_NONE, SPELLED_HUGE, SPELLED_HUGE_AND_NAN };

static bool in_word(char c)
{
    return isalnum((uint8_t)c) || c == '-' || c == '+' || c == '.';
}

/* The end of the string, the word or the single byte that starts at `at`. */
static int64_t token_end(struct document text, int64_t at)
{
    if (text.text[at] == '"') {
        for (at++; at < text.size && text.text[at] != '"'; at++)
            at += text.text[at] == '\\';
        return MIN(at + 1, text.size);
    }
    while (in_word(text.text[at]) && at + 1 < text.size && in_word(text.text[at + 1]))
        at++;
    return at + 1;
}

static const char *respell(struct arena *arena, const char *word, enum spelled spelled)
{
    const char *digits = word + (*word == '-');
    bool is_whole = *digits && !digits[strspn(digits, "0123456789")];
    char *end;

    if (strcmp(word, "NaN") == 0)
        return spelled == SPELLED_HUGE_AND_NAN ? "{\"" SPELLING_KEY "\": \"NaN\"}" : "null";
    if (!isdigit((uint8_t)*digits) && strcmp(digits, "Infinity") != 0)
        return word;
    errno = 0;
    if (is_whole && (strtoll(word, NULL, 10), errno == 0))
        return word;

    double real = strtod(word, &end);
    if (*end || (!is_whole && isfinite(real)))
        return word;
    if (spelled != SPELLED_NONE)
        return arena_printf(arena, "{\"" SPELLING_KEY "\": \"%s\"}",
                            is_whole   ? word
                            : real < 0 ? "-Infinity"
                                       : "Infinity");
    return isfinite(real) ? arena_printf(arena, "%s.0", word) : real < 0 ? "-1e308" : "1e308";
}

static json_t *parse(struct document text, enum spelled spelled, json_error_t *problem)
{
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY;
    json_t *value = json_loadb(text.text, (size_t)text.size, flags, problem);
    struct arena arena = {0};
    byte_list plain = {0};

    if (value || text.size > MOST_TEXT_BYTES)
        return value;
    for (int64_t at = 0, end; at < text.size && plain.count <= 2 * MOST_TEXT_BYTES; at = end) {
        struct document token = text_part(text, at, end = token_end(text, at));

        if (token.size > 2 && in_word(*token.text))
            token = text_of(
                respell(&arena, arena_strndup(&arena, token.text, (size_t)token.size), spelled));
        bytes_add(&arena, &plain, token.text, token.size);
    }
    value = json_loadb(text_of_bytes(plain).text, (size_t)plain.count, flags, problem);
    arena_free(&arena);
    return value;
}

json_t *json_parse(struct document text, json_error_t *problem)
{
    return parse(text, SPELLED_NONE, problem);
}

json_t *json_parse_exact(struct document text, json_error_t *problem)
{
    return parse(text, SPELLED_HUGE, problem);
}

static int parse_object(const char *path, const char *text, enum spelled spelled, json_t **object,
                        struct error *err)
{
    json_error_t problem;

    *object = parse(text_of(text), spelled, &problem);
    if (!*object)
        return FAIL(err, ((struct loc){path, MAX(problem.line, 0)}), "this is not JSON: %s",
                    problem.text);
    if (json_is_object(*object))
        return 0;
    json_decref(*object);
    *object = NULL;
    return FAIL(err, IN_FILE(path), "this must be a JSON object");
}

int json_object_parse(const char *path, const char *text, json_t **object, struct error *err)
{
    return parse_object(path, text, SPELLED_NONE, object, err);
}

int json_object_parse_with_nan(const char *path, const char *text, json_t **object,
                               struct error *err)
{
    return parse_object(path, text, SPELLED_HUGE_AND_NAN, object, err);
}

const char *json_huge_number(const json_t *value)
{
    return json_object_size(value) == 1 ? json_string_value(json_object_get(value, SPELLING_KEY))
                                        : NULL;
}

int64_t json_drop_nulls(json_t *value)
{
    int64_t dropped = 0;
    const char *key;
    json_t *member;
    void *next;

    for (size_t i = 0; i < json_array_size(value); i++)
        dropped += json_drop_nulls(json_array_get(value, i));
    json_object_foreach_safe (value, next, key, member)
        dropped +=
            json_is_null(member) ? json_object_del(value, key) == 0 : json_drop_nulls(member);
    return dropped;
}

bool json_values_differ(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b))
        return json_number_value(a) != json_number_value(b);
    return a && b && !json_equal(a, b);
}

const char *json_text(struct arena *arena, const json_t *json)
{
    for (int digits = 15;; digits++) {
        char *dumped = json_dumps(json, JSON_INDENT(2) | JSON_REAL_PRECISION(digits));
        const char *text = arena_printf(arena, "%s\n", dumped);
        json_t *read_back = json_loads(text, JSON_ALLOW_NUL, NULL);
        bool exact = digits == 17 || json_equal(json, read_back);

        json_decref(read_back);
        free(dumped);
        if (exact)
            return text;
    }
}
