/* print.c: objects as text, in the ways of Python's str, repr and json.dumps. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "jinja/object.h"
#include "text/unicode.h"

/* The fewest digits that read back, with an exponent only below 1e-4 and from 1e16. */
static const char *real_text(struct arena *arena, double real)
{
    char text[32];
    int decimals = -1;

    if (isinf(real))
        return real < 0 ? "-inf" : "inf";
    do
        snprintf(text, sizeof text, "%.*e", ++decimals, real);
    while (strtod(text, NULL) != real);

    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        return arena_strdup(arena, text);
    return arena_printf(arena, "%.*f", MAX(decimals - exponent, 1), real);
}

static const struct string *number_text(struct rendering *r, struct object o)
{
    enum { REAL_STEPS = 256 };

    if (o.string)
        return o.string;
    if (!rendering_step(r, o.type == TYPE_REAL ? REAL_STEPS : 1))
        return &empty_string;
    return string_of(r,
                     text_of(o.type == TYPE_REAL ? real_text(r->arena, o.real)
                                                 : arena_printf(r->arena, "%" PRId64, o.integer)));
}

/* A whole number of over 308 digits stays as it is. */
static const struct string *infinity_in_json(struct rendering *r, const struct string *s)
{
    if (!ends_with(s->text.text, "inf"))
        return s;
    return string_of_datum(r, text_of(*s->text.text == '-' ? "-Infinity" : "Infinity"),
                           s->spans[0]);
}

struct quoting {
    char quote;
    const struct json_style *json; /* NULL for repr */
};

static bool is_printable(int32_t code)
{
    return code == ' ' || !strchr("CZ", *utf8proc_category_string(code));
}

static void escape(struct arena *arena, byte_list *out, int32_t code, struct document after,
                   void *state)
{
    static const char controls[] = "\n\r\t\b\f", letters[] = "nrtbf";
    const struct quoting *q = state;
    const char *control = code < ' ' ? memchr(controls, code, q->json ? 5 : 3) : NULL;
    char text[16];

    (void)after;
    if (control || code == q->quote || code == '\\')
        snprintf(text, sizeof text, "\\%c", control ? letters[control - controls] : (char)code);
    else if (q->json ? code >= ' ' && (code < 0x7F || !q->json->is_ascii) : is_printable(code))
        *text = '\0';
    else if (code > 0xFFFF && q->json)
        snprintf(text, sizeof text, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10),
                 0xDC00 + (code & 1023));
    else if (code > 0xFFFF)
        snprintf(text, sizeof text, "\\U%08x", code);
    else
        snprintf(text, sizeof text, code > 0xFF || q->json ? "\\u%04x" : "\\x%02x", code);
    if (*text)
        bytes_add(arena, out, text, (int64_t)strlen(text));
    else
        utf8_add(arena, out, code);
}

struct printer {
    struct rendering *r;
    const struct json_style *json; /* NULL for repr */
    struct builder out;
    int level;
};

static void put_object(struct printer *p, struct object o);

static void put(struct printer *p, const char *text)
{
    builder_add_text(p->r, &p->out, text_of(text));
}

static void put_quoted(struct printer *p, const struct string *s)
{
    size_t size = (size_t)s->text.size;
    bool is_double =
        p->json || (memchr(s->text.text, '\'', size) && !memchr(s->text.text, '"', size));
    const char *quote = is_double ? "\"" : "'";

    put(p, quote);
    builder_add(p->r, &p->out,
                string_map(p->r, s, escape, &(struct quoting){.quote = *quote, .json = p->json}));
    put(p, quote);
}

/* What comes before an item, or with `index` below 0, before the closing bracket. */
static void put_separator(struct printer *p, int64_t index)
{
    if (index > 0)
        builder_add_text(p->r, &p->out, p->json ? p->json->comma : text_of(", "));
    if (!p->json || !p->json->indent)
        return;
    p->level += (index == 0) - (index < 0);
    put(p, "\n");
    for (int i = 0; i < p->level && rendering_step(p->r, 1); i++)
        builder_add(p->r, &p->out, p->json->indent);
}

static void put_list(struct printer *p, const struct list *list, bool as_tuple)
{
    put(p, as_tuple ? "(" : "[");
    for (int64_t i = 0; i < list->count && !p->r->failed; i++) {
        put_separator(p, i);
        put_object(p, list_item(list, i));
    }
    if (list->count > 0)
        put_separator(p, -1);
    put(p, !as_tuple ? "]" : list->count == 1 ? ",)" : ")");
}

static void put_dict(struct printer *p, const struct dict *dict)
{
    int count = dict->entries.count;
    struct entry *entries = dict->entries.at;

    if (p->json && p->json->sorts_keys) {
        entries = arena_copy(p->r->arena, entries, count, sizeof *entries);
        entries_sort(p->r, entries, count, false);
    }
    put(p, "{");
    for (int i = 0; i < count && !p->r->failed; i++) {
        const char *quote = p->json && entries[i].key.type != TYPE_STRING ? "\"" : "";

        put_separator(p, i);
        put(p, quote);
        put_object(p, entries[i].key);
        put(p, quote);
        builder_add_text(p->r, &p->out, p->json ? p->json->colon : text_of(": "));
        put_object(p, entries[i].value);
    }
    if (count > 0)
        put_separator(p, -1);
    put(p, "}");
}

static void put_object(struct printer *p, struct object o)
{
    if (!rendering_enter(p->r))
        return;
    if (o.type == TYPE_NONE)
        put(p, p->json ? "null" : "None");
    else if (o.type == TYPE_BOOLEAN)
        put(p, o.integer ? p->json ? "true" : "True" : p->json ? "false" : "False");
    else if (p->json && o.type == TYPE_REAL && isinf(o.real))
        builder_add(p->r, &p->out, infinity_in_json(p->r, number_text(p->r, o)));
    else if (object_is_number(o))
        builder_add(p->r, &p->out, number_text(p->r, o));
    else if (o.type == TYPE_STRING)
        put_quoted(p, o.string);
    else if (o.type == TYPE_LIST || o.type == TYPE_TUPLE)
        put_list(p, o.list, o.type == TYPE_TUPLE && !p->json);
    else if (o.type == TYPE_DICT)
        put_dict(p, o.dict);
    else if (o.type == TYPE_UNDEFINED && !p->json)
        put(p, "Undefined");
    else
        rendering_fail(p->r, "%s cannot be written as %s", object_type_name(o),
                       p->json ? "JSON" : "text");
    rendering_leave(p->r);
}

const struct string *object_to_json(struct rendering *r, struct object o,
                                    const struct json_style *style)
{
    struct printer printer = {.r = r, .json = style};

    put_object(&printer, o);
    return builder_finish(r, &printer.out);
}

const struct string *object_repr(struct rendering *r, struct object o)
{
    return object_to_json(r, o, NULL);
}

const struct string *object_str(struct rendering *r, struct object o)
{
    if (o.type == TYPE_STRING)
        return o.string;
    if (o.type == TYPE_INTEGER || o.type == TYPE_REAL)
        return number_text(r, o);
    return o.type == TYPE_UNDEFINED ? &empty_string : object_repr(r, o);
}

int template_to_json(struct arena *arena, json_t *value, struct document *text, struct error *err)
{
    struct rendering r = rendering_start(arena, NULL, err);
    struct json_style style = {.comma = text_of(", "), .colon = text_of(": ")};

    *text = object_to_json(&r, object_of_json(&r, value), &style)->text;
    return r.failed ? -1 : 0;
}
