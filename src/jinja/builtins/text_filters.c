/* text_filters.c: the filters of single values: text and numbers. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "jinja/builtins/builtin.h"

static const struct string *subject_text(const struct call *c)
{
    return object_str(c->r, c->subject);
}

/* A string that was safe stays so. */
static struct object like_subject(const struct call *c, const struct string *s)
{
    return (struct object){.type = TYPE_STRING, .is_markup = c->subject.is_markup, .string = s};
}

static struct object to_string(const struct call *c)
{
    return like_subject(c, subject_text(c));
}

static struct object safe(const struct call *c)
{
    bool escapes = c->builtin->variant && !c->subject.is_markup;

    return (struct object){.type = TYPE_STRING,
                           .is_markup = true,
                           .string = escapes ? string_escape_html(c->r, subject_text(c))
                                             : subject_text(c)};
}

static struct object trim(const struct call *c)
{
    return like_subject(c, string_strip(c->r, subject_text(c),
                                        call_has(c, 0) ? call_string(c, 0) : NULL, STRIP_BOTH));
}

static struct object in_case(const struct call *c)
{
    return like_subject(
        c, string_in_case(c->r, subject_text(c), (enum letter_case)c->builtin->variant));
}

static struct object replace(const struct call *c)
{
    return object_of_string(
        string_replace(c->r, subject_text(c), object_str(c->r, call_value(c, 0)),
                       object_str(c->r, call_value(c, 1)), call_integer(c, 2, -1)));
}

static struct object format(const struct call *c)
{
    object_list values = {0};

    for (int i = 0; i < c->all.count; i++)
        items_add(c->r, &values, c->all.at[i].value);
    return format_percent(c->r, subject_text(c),
                          (struct list){.at = values.at, .count = values.count});
}

/* From a string, or a number of spaces. */
static const struct string *indentation(struct rendering *r, struct object width)
{
    struct object space = object_of_string(string_of(r, text_of(" ")));

    return need_string(r, width.type == TYPE_STRING ? width : object_operate(r, "*", space, width));
}

static struct object indent(const struct call *c)
{
    struct rendering *r = c->r;
    const struct string *margin = indentation(r, call_value_or(c, 0, object_of_integer(4)));
    object_list lines = string_lines(
        r, string_concat(r, need_string(r, c->subject), string_of(r, text_of("\n"))), false);
    struct builder out = {0};

    EACH (line, lines) {
        builder_add_text(r, &out, text_of(line_index ? "\n" : ""));
        if (line_index ? line.string->text.size > 0 || call_flag(c, 2) : call_flag(c, 1))
            builder_add(r, &out, margin);
        builder_add(r, &out, line.string);
    }
    return like_subject(c, builder_finish(r, &out));
}

/* transformers' own, which is json.dumps. */
static struct object tojson(const struct call *c)
{
    struct rendering *r = c->r;
    struct json_style style = {.indent = call_has(c, 1) ? indentation(r, call_value(c, 1)) : NULL,
                               .comma = text_of(call_has(c, 1) ? "," : ", "),
                               .colon = text_of(": "),
                               .sorts_keys = call_flag(c, 3),
                               .is_ascii = call_flag(c, 0)};

    if (call_has(c, 2)) {
        style.comma = need_string(r, object_index(r, call_value(c, 2), object_of_integer(0)))->text;
        style.colon = need_string(r, object_index(r, call_value(c, 2), object_of_integer(1)))->text;
    }
    return object_of_string(object_to_json(r, c->subject, &style));
}

static struct object or_default(const struct call *c)
{
    if (c->subject.type != TYPE_UNDEFINED && (!call_flag(c, 1) || object_is_true(c->subject)))
        return c->subject;
    return call_value_or(c, 0, object_of_string(&empty_string));
}

/* The subject as a number, or none. */
static struct object subject_number(const struct call *c)
{
    if (c->subject.type == TYPE_UNDEFINED)
        rendering_fail(c->r, "%s is given an undefined value", c->builtin->name);
    if (c->subject.type != TYPE_STRING)
        return object_is_number(c->subject) ? c->subject : NONE;

    struct document text = string_strip(c->r, c->subject.string, NULL, STRIP_BOTH)->text;
    if (text.size == 0 || !rendering_reserve(c->r, text.size))
        return NONE;

    char *digits = arena_strndup(c->r->arena, text.text, (size_t)text.size), *end;
    errno = 0;

    int64_t integer = strtoll(digits, &end, 10);
    if (end == digits + text.size && errno == 0)
        return object_of_integer(integer);

    double real = strtod(digits, &end);
    return end == digits + text.size && isfinite(real) && !strpbrk(digits, "xX")
               ? object_of_real(real)
               : NONE;
}

static struct object to_integer(const struct call *c)
{
    struct object number = subject_number(c);

    if (number.type == TYPE_NONE)
        return call_value_or(c, 0, object_of_integer(0));
    if (number.type != TYPE_REAL)
        return number.type == TYPE_INTEGER ? number : object_of_integer(number.integer);
    if (fabs(number.real) < 0x1p63)
        return object_of_integer((int64_t)number.real);
    rendering_fail(c->r, "%g is out of range for int", number.real);
    return UNDEFINED;
}

static struct object to_real(const struct call *c)
{
    struct object number = subject_number(c);

    if (number.type == TYPE_NONE)
        return call_value_or(c, 0, object_of_real(0));
    return object_of_real(object_real(number));
}

static struct object absolute(const struct call *c)
{
    bool is_negative = objects_order(c->r, c->subject, object_of_integer(0)) < 0;

    return object_operate(c->r, "*", object_of_integer(is_negative ? -1 : 1), c->subject);
}

/* printf rounds the exact value, as Python does. */
static struct object rounded(const struct call *c)
{
    int64_t decimals = call_integer(c, 0, 0);

    if (!object_is_number(c->subject) || decimals < 0 || decimals > 17) {
        rendering_fail(c->r, "round takes a number, and from 0 to 17 decimals");
        return UNDEFINED;
    }
    if (c->subject.type != TYPE_REAL || !rendering_reserve(c->r, 512))
        return object_of_integer(c->subject.integer);
    return object_of_real(
        strtod(arena_printf(c->r->arena, "%.*f", (int)decimals, c->subject.real), NULL));
}

const struct builtin text_filters[] = {
    {.name = "trim", .run = trim, .parameters = "chars"},
    {.name = "tojson", .run = tojson, .parameters = "ensure_ascii indent separators sort_keys"},
    {.name = "string", .run = to_string, .parameters = ""},
    {.name = "default", .run = or_default, .parameters = "default_value boolean"},
    {.name = "d", .run = or_default, .parameters = "default_value boolean"},
    {.name = "safe", .run = safe, .parameters = "", .variant = false},
    {.name = "escape", .run = safe, .parameters = "", .variant = true},
    {.name = "e", .run = safe, .parameters = "", .variant = true},
    {.name = "lower", .run = in_case, .parameters = "", .variant = CASE_LOWER},
    {.name = "upper", .run = in_case, .parameters = "", .variant = CASE_UPPER},
    {.name = "capitalize", .run = in_case, .parameters = "", .variant = CASE_CAPITAL},
    {.name = "title", .run = in_case, .parameters = "", .variant = CASE_JINJA_TITLE},
    {.name = "replace", .run = replace, .parameters = "old new count"},
    {.name = "format", .run = format},
    {.name = "indent", .run = indent, .parameters = "width first blank"},
    {.name = "int", .run = to_integer, .parameters = "default"},
    {.name = "float", .run = to_real, .parameters = "default"},
    {.name = "abs", .run = absolute, .parameters = ""},
    {.name = "round", .run = rounded, .parameters = "precision"},
    {0},
};
