/* template_values.c: Python's meaning of truth, text, indexes and operators, for JSON's values. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/unicode.h"
#include "jinja/template_tree.h"

enum { VALUE_WORK = 64 };
static const int64_t MOST_WORK = 256 * MIB;

json_t *rendering_fail(struct rendering *r, const char *format, ...)
{
    char text[512];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (!r->failed)
        (void)FAIL(r->err, r->loc, "the chat template stops: %s", text);
    r->failed = true;
    return NULL;
}

bool rendering_spend(struct rendering *r, int64_t work)
{
    r->work += work;
    if (r->work > MOST_WORK)
        rendering_fail(r, "it does too much work for one conversation");
    return !r->failed;
}

json_t *value_own(struct rendering *r, json_t *value)
{
    PUSH(&r->scratch, r->owned, value);
    rendering_spend(r, VALUE_WORK);
    return value;
}

json_t *value_of_text(struct rendering *r, struct document text)
{
    if (!rendering_spend(r, text.size))
        return NULL;
    return value_own(r, json_stringn_nocheck(text.text, (size_t)text.size));
}

static bool spend_within(struct rendering *r, json_t *value, int depth)
{
    const char *key;
    json_t *member;

    if (depth > MOST_TEMPLATE_DEPTH)
        rendering_fail(r, "a value nests too deeply");
    rendering_spend(r,
                    (json_is_object(value) ? 4 : 2) * (int64_t)VALUE_WORK + json_bytes(value).size);
    for (size_t i = 0; !r->failed && i < json_array_size(value); i++)
        spend_within(r, json_array_get(value, i), depth + 1);
    json_object_foreach (value, key, member)
        if (rendering_spend(r, (int64_t)strlen(key)))
            spend_within(r, member, depth + 1);
    return !r->failed;
}

bool value_spend(struct rendering *r, json_t *value)
{
    return spend_within(r, value, 0);
}

bool value_is_true(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_bytes(value).size > 0 ||
           json_array_size(value) > 0 || json_object_size(value) > 0;
}

/* The fewest digits that read back, with an exponent only below 1e-4 and from 1e16. */
static const char *real_text(struct arena *arena, double real)
{
    char text[32];
    int decimals = -1;

    do
        snprintf(text, sizeof text, "%.*e", ++decimals, real);
    while (strtod(text, NULL) != real);

    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        return arena_strdup(arena, text);
    return arena_printf(arena, "%.*f", MAX(decimals - exponent, 1), real);
}

struct document value_text(struct rendering *r, json_t *value)
{
    if (json_is_array(value) || json_is_object(value))
        rendering_fail(r, "a list or a map stands where text is needed");
    if (json_is_integer(value))
        return text_of(arena_printf(&r->scratch, "%lld", (long long)json_integer_value(value)));
    if (json_is_real(value))
        return text_of(real_text(&r->scratch, json_real_value(value)));
    if (json_is_boolean(value) || json_is_null(value))
        return text_of(json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
    return json_bytes(value);
}

struct dump {
    struct rendering *r;
    byte_list out;
    int64_t indent;
};

static void put(struct dump *d, struct document text)
{
    if (rendering_spend(d->r, text.size))
        bytes_add(&d->r->scratch, &d->out, text.text, text.size);
}

static void put_string(struct dump *d, struct document text)
{
    static const char special[] = "\"\\\n\r\t\b\f", letters[] = "\"\\nrtbf";

    put(d, text_of("\""));
    for (int64_t i = 0; i < text.size; i++) {
        const char *known = memchr(special, text.text[i], sizeof special - 1);
        char escape[8] = {text.text[i]};

        if (known)
            snprintf(escape, sizeof escape, "\\%c", letters[known - special]);
        else if ((uint8_t)text.text[i] < ' ')
            snprintf(escape, sizeof escape, "\\u%04x", (uint8_t)text.text[i]);
        put(d, text_of(escape));
    }
    put(d, text_of("\""));
}

static void put_break(struct dump *d, bool after_item, int depth)
{
    if (after_item)
        put(d, text_of(d->indent < 0 ? ", " : ","));
    for (int64_t i = 0; !d->r->failed && d->indent >= 0 && i <= depth * d->indent; i++)
        put(d, text_of(i ? " " : "\n"));
}

static void put_value(struct dump *d, json_t *value, int depth)
{
    size_t count = 0;
    const char *key;
    json_t *member;

    if (json_is_string(value)) {
        put_string(d, json_bytes(value));
    } else if (json_is_number(value)) {
        put(d, value_text(d->r, value));
    } else if (!json_is_array(value) && !json_is_object(value)) {
        put(d, text_of(json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false"));
    } else {
        put(d, text_of(json_is_array(value) ? "[" : "{"));
        for (; count < json_array_size(value); count++) {
            put_break(d, count > 0, depth + 1);
            put_value(d, json_array_get(value, count), depth + 1);
        }
        json_object_foreach (value, key, member) {
            put_break(d, count++ > 0, depth + 1);
            put_string(d, text_of(key));
            put(d, text_of(": "));
            put_value(d, member, depth + 1);
        }
        if (count > 0)
            put_break(d, false, depth);
        put(d, text_of(json_is_array(value) ? "]" : "}"));
    }
}

json_t *value_to_json(struct rendering *r, json_t *value, int64_t indent)
{
    struct dump dump = {r, .indent = MIN(indent, MOST_WORK)};

    if (!value || !value_spend(r, value))
        return rendering_fail(r, "tojson is given an undefined value");
    put_value(&dump, value, 0);
    return value_of_text(r, text_of_bytes(dump.out));
}

json_t *value_items(struct rendering *r, json_t *value)
{
    struct document text = json_bytes(value);
    const char *key;
    json_t *member;

    if (json_is_array(value))
        return value;
    if (value && !json_is_string(value) && !json_is_object(value))
        return rendering_fail(r, "%s has no items", value_text(r, value).text);

    json_t *items = value_own(r, json_array());
    json_object_foreach (value, key, member)
        json_array_append(items, value_of_text(r, text_of(key)));
    for (int64_t at = 0, start = 0; !r->failed && at < text.size; start = at) {
        utf8_next(text, &at);
        json_array_append(items, value_of_text(r, text_part(text, start, at)));
    }
    return items;
}

json_t *value_index(struct rendering *r, json_t *subject, json_t *key)
{
    if (!subject)
        return rendering_fail(r, "\"%s\" is asked of an undefined value", value_text(r, key).text);
    if (json_is_string(key))
        return json_object_get(subject, json_string_value(key));
    if (!json_is_integer(key) || !(json_is_array(subject) || json_is_string(subject)))
        return NULL;

    json_t *items = value_items(r, subject);
    int64_t index = json_integer_value(key);
    return json_array_get(items, (size_t)index + (index < 0 ? json_array_size(items) : 0));
}

static int64_t slice_bound(const json_t *bound, int64_t size, bool backwards, int64_t otherwise)
{
    int64_t at = json_integer_value(bound);

    if (!json_is_integer(bound))
        return otherwise;
    return MIN(MAX(at < 0 ? at + size : at, -(int64_t)backwards), size - backwards);
}

json_t *value_slice(struct rendering *r, json_t *subject, json_t *const bounds[3])
{
    int64_t step = json_is_integer(bounds[2]) ? json_integer_value(bounds[2]) : 1;

    if (step == 0 || step > INT32_MAX || !(json_is_array(subject) || json_is_string(subject)))
        return rendering_fail(r, "a slice needs a list or a string, and a step that is not 0");

    json_t *items = value_items(r, subject), *taken = value_own(r, json_array());
    int64_t size = (int64_t)json_array_size(items);
    int64_t stop = slice_bound(bounds[1], size, step < 0, step < 0 ? -1 : size);
    byte_list text = {0};
    for (int64_t i = slice_bound(bounds[0], size, step < 0, step < 0 ? size - 1 : 0);
         (step < 0 ? i > stop : i < stop) && rendering_spend(r, 16); i += step) {
        json_t *item = json_array_get(items, (size_t)i);

        if (json_is_string(subject))
            bytes_add(&r->scratch, &text, json_bytes(item).text, json_bytes(item).size);
        else
            json_array_append(taken, item);
    }
    return json_is_string(subject) ? value_of_text(r, text_of_bytes(text)) : taken;
}

static bool is_numeric(const json_t *value)
{
    return json_is_number(value) || json_is_boolean(value);
}

static double number_of(const json_t *value)
{
    return json_is_true(value) ? 1 : json_number_value(value);
}

static bool equal(struct rendering *r, json_t *a, json_t *b)
{
    if (is_numeric(a) && is_numeric(b))
        return number_of(a) == number_of(b);
    return a == b || (value_spend(r, a) && json_equal(a, b));
}

static bool contains(struct rendering *r, json_t *whole, json_t *part)
{
    if (json_is_string(whole) && json_is_string(part))
        return value_spend(r, whole) && text_find(json_bytes(whole), 0, json_bytes(part)) >= 0;
    if (json_is_string(whole))
        return rendering_fail(r, "only a string can be in a string") != NULL;
    if (json_is_object(whole))
        return json_is_string(part) && json_object_get(whole, json_string_value(part));

    json_t *items = value_items(r, whole);
    for (size_t i = 0; i < json_array_size(items) && rendering_spend(r, 1); i++)
        if (equal(r, json_array_get(items, i), part))
            return true;
    return false;
}

static json_t *join_texts_of(struct rendering *r, json_t *a, json_t *b)
{
    struct document left = value_text(r, a), right = value_text(r, b);
    byte_list both = {0};

    if (!rendering_spend(r, left.size + right.size))
        return NULL;
    bytes_room(&r->scratch, &both, left.size + right.size);
    bytes_add(&r->scratch, &both, left.text, left.size);
    bytes_add(&r->scratch, &both, right.text, right.size);
    return value_of_text(r, text_of_bytes(both));
}

static json_t *calculate(struct rendering *r, const char *symbol, double x, double y)
{
    if (*symbol == '<' || *symbol == '>')
        return json_boolean(x == y ? symbol[1] == '=' : (x < y) == (*symbol == '<'));

    double result = *symbol == '+'   ? x + y
                    : *symbol == '-' ? x - y
                    : *symbol == '*' ? x * y
                    : *symbol == '/' ? floor(x / y)
                                     : x - y * floor(x / y);
    if (!(fabs(result) < 0x1p52))
        return rendering_fail(r, "%g %s %g is out of range", x, symbol, y);
    return value_own(r, json_integer((json_int_t)result));
}

json_t *value_operate(struct rendering *r, const char *symbol, json_t *a, json_t *b)
{
    if (*symbol == '=' || *symbol == '!')
        return json_boolean(equal(r, a, b) == (*symbol == '='));
    if (ends_with(symbol, "in"))
        return json_boolean(contains(r, b, a) == same_text(symbol, "in"));
    if (*symbol == '~' || (*symbol == '+' && json_is_string(a) && json_is_string(b)))
        return join_texts_of(r, a, b);
    if (*symbol == '+' && json_is_array(a) && json_is_array(b) && value_spend(r, a) &&
        value_spend(r, b)) {
        json_t *both = value_own(r, json_copy(a));

        json_array_extend(both, b);
        return both;
    }
    if (is_numeric(a) && is_numeric(b) && !json_is_real(a) && !json_is_real(b))
        return calculate(r, symbol, number_of(a), number_of(b));
    return rendering_fail(r, "\"%s\" is given a value that is undefined, or of the wrong type",
                          symbol);
}
