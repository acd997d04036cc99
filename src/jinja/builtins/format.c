/* format.c: formats with plain fields. Widths and precisions are refused. */
#include <stdlib.h>

#include "jinja/builtins/builtin.h"

static const struct string *converted(struct rendering *r, char conversion, struct object value)
{
    if (conversion == 's')
        return object_str(r, value);
    if (conversion == 'r')
        return object_repr(r, value);
    if (conversion == 'd')
        return object_str(
            r, value.type == TYPE_INTEGER ? value : object_of_integer(need_integer(r, value)));
    rendering_fail(r, "of the formats with %%, only %%s, %%r and %%d are supported");
    return &empty_string;
}

struct object format_percent(struct rendering *r, const struct string *format, struct list values)
{
    struct document text = format->text;
    struct builder out = {0};
    int64_t done = 0, used = 0;

    for (int64_t at; !r->failed && (at = text_find(text, done, text_of("%"))) >= 0;) {
        char conversion = (char)(at + 1 < text.size ? text.text[at + 1] : '\0');

        builder_add(r, &out, string_part(r, format, done, at + (conversion == '%')));
        if (conversion != '%' && used++ < values.count)
            builder_add(r, &out, converted(r, conversion, list_item(&values, used - 1)));
        done = MIN(at + 2, text.size);
    }
    if (used != values.count)
        rendering_fail(r, "a format has %" PRId64 " fields for %" PRId64 " values", used,
                       values.count);
    builder_add(r, &out, string_part(r, format, done, text.size));
    return object_of_string(builder_finish(r, &out));
}

/* `next` counts the fields that have no name or number. */
static struct object field_value(const struct call *c, struct document field, int *next)
{
    const char *name = arena_strndup(c->r->arena, field.text, (size_t)MIN(field.size, 64));
    char *end;
    long position = *name ? strtol(name, &end, 10) : (*next)++;

    for (int i = 0; i < c->all.count && rendering_step(c->r, 1); i++)
        if (c->all.at[i].name ? same_text(c->all.at[i].name, name)
                              : i == position && (!*name || !*end))
            return c->all.at[i].value;
    rendering_fail(c->r, "format has no argument for {%s}, or does not support it", name);
    return UNDEFINED;
}

struct object format_braces(const struct call *c)
{
    const struct string *format = c->subject.string;
    struct document text = format->text;
    struct builder out = {0};
    int64_t done = 0;
    int next = 0;

    for (int64_t at = 0; at < text.size && rendering_step(c->r, 1); at++) {
        if (text.text[at] != '{' && text.text[at] != '}')
            continue;

        bool is_doubled = at + 1 < text.size && text.text[at + 1] == text.text[at];
        int64_t end = is_doubled ? at + 1 : text_find(text, at, text_of("}"));
        if (end <= at) {
            rendering_fail(c->r, "a format has a brace without its partner");
            break;
        }
        builder_add(c->r, &out, string_part(c->r, format, done, at + is_doubled));
        if (!is_doubled)
            builder_add(c->r, &out,
                        object_str(c->r, field_value(c, text_part(text, at + 1, end), &next)));
        at = end;
        done = end + 1;
    }
    builder_add(c->r, &out, string_part(c->r, format, done, text.size));
    return object_of_string(builder_finish(c->r, &out));
}
