/* string_methods.c: Python's methods of strings. */
#include "jinja/builtins/builtin.h"
#include "text/unicode.h"

static bool is_stripped(struct rendering *r, int32_t code, struct document character,
                        const struct string *characters)
{
    if (!characters)
        return rendering_step(r, 1) && is_python_space(code);
    return rendering_scan(r, characters->text) && text_find(characters->text, 0, character) >= 0;
}

const struct string *string_strip(struct rendering *r, const struct string *s,
                                  const struct string *characters, int sides)
{
    int64_t begin = 0, end = s->text.size;

    for (int64_t at = begin; sides & STRIP_LEFT && at < end; begin = at) {
        int32_t code = utf8_next(s->text, &at);

        if (!is_stripped(r, code, text_part(s->text, begin, at), characters))
            break;
    }
    for (int64_t at = end; sides & STRIP_RIGHT && at > begin; end = at) {
        int32_t code = utf8_previous(s->text, &at);

        if (!is_stripped(r, code, text_part(s->text, at, end), characters))
            break;
    }
    return string_part(r, s, begin, end);
}

static struct object strip(const struct call *c)
{
    return object_of_string(string_strip(
        c->r, c->subject.string, call_has(c, 0) ? call_string(c, 0) : NULL, c->builtin->variant));
}

enum { FROM_LEFT, FROM_RIGHT };

/* Where `wanted` first or last starts within those bytes of the text, or -1. */
static int64_t search(struct rendering *r, struct document text, struct range within,
                      struct document wanted, int side)
{
    if (side == FROM_LEFT) {
        int64_t at = text_find(text_part(text, 0, within.end), within.begin, wanted);

        rendering_scan(r, text_part(text, within.begin, at < 0 ? within.end : at + wanted.size));
        return at;
    }
    for (int64_t at = within.end - wanted.size; at >= within.begin && rendering_scan(r, wanted);
         at--)
        if (text_starts_with(text_part(text, at, within.end), wanted))
            return at;
    return -1;
}

/* The first or last run of white space within those bytes, or an empty range. */
static struct range search_space(struct rendering *r, struct document text, struct range within,
                                 int side)
{
    struct range run = {0};

    for (int64_t at = side == FROM_LEFT ? within.begin : within.end, before = at;
         (side == FROM_LEFT ? at < within.end : at > within.begin) && rendering_step(r, 1);
         before = at) {
        bool is_space = is_python_space((side == FROM_LEFT ? utf8_next : utf8_previous)(text, &at));

        if (is_space && range_size(run) == 0)
            run = (struct range){before, before};
        if (is_space)
            run = (struct range){MIN(run.begin, at), MAX(run.end, at)};
        else if (range_size(run) > 0)
            break;
    }
    return run;
}

/* With `separator` NULL, at runs of white space, and without empty pieces. */
static object_list split(struct rendering *r, const struct string *s,
                         const struct string *separator, int64_t most, int side)
{
    struct range rest = {0, s->text.size};
    object_list pieces = {0};

    while (!r->failed) {
        int64_t at = separator ? search(r, s->text, rest, separator->text, side) : -1;
        struct range gap = !separator ? search_space(r, s->text, rest, side)
                           : at >= 0  ? (struct range){at, at + separator->text.size}
                                      : (struct range){0};
        struct range piece = side == FROM_LEFT ? (struct range){rest.begin, gap.begin}
                                               : (struct range){gap.end, rest.end};
        bool counts = separator || range_size(piece) > 0;

        if (range_size(gap) == 0 || (counts && pieces.count == most))
            break;
        if (counts)
            items_add(r, &pieces, object_of_string(string_part(r, s, piece.begin, piece.end)));
        rest = side == FROM_LEFT ? (struct range){gap.end, rest.end}
                                 : (struct range){rest.begin, gap.begin};
    }
    if (separator || range_size(rest) > 0)
        items_add(r, &pieces, object_of_string(string_part(r, s, rest.begin, rest.end)));
    for (int i = 0, j = pieces.count - 1; side == FROM_RIGHT && i < j; i++, j--) {
        struct object first = pieces.at[i];

        pieces.at[i] = pieces.at[j];
        pieces.at[j] = first;
    }
    return pieces;
}

static const struct string *need_separator(const struct call *c)
{
    const struct string *separator = call_string(c, 0);

    if (separator->text.size == 0)
        rendering_fail(c->r, "%s is given an empty separator", c->builtin->name);
    return separator;
}

static struct object split_method(const struct call *c)
{
    return object_of_items(c->r, TYPE_LIST,
                           split(c->r, c->subject.string, call_has(c, 0) ? need_separator(c) : NULL,
                                 call_integer(c, 1, -1), c->builtin->variant));
}

static struct object partition(const struct call *c)
{
    const struct string *s = c->subject.string;
    struct document separator = need_separator(c)->text;
    int64_t at =
        search(c->r, s->text, (struct range){0, s->text.size}, separator, c->builtin->variant);
    int64_t begin = at >= 0 ? at : c->builtin->variant == FROM_LEFT ? s->text.size : 0;
    int64_t cuts[] = {0, begin, begin + (at >= 0 ? separator.size : 0), s->text.size};
    object_list parts = {0};

    for (int i = 0; i < 3; i++)
        items_add(c->r, &parts, object_of_string(string_part(c->r, s, cuts[i], cuts[i + 1])));
    return object_of_items(c->r, TYPE_TUPLE, parts);
}

static bool ends_line(int32_t code)
{
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

object_list string_lines(struct rendering *r, const struct string *s, bool keeps_ends)
{
    object_list lines = {0};

    for (int64_t begin = 0, at = 0; at < s->text.size && rendering_step(r, 1);) {
        int64_t before = at;
        int32_t code = utf8_next(s->text, &at);

        at += code == '\r' && at < s->text.size && s->text.text[at] == '\n';
        if (!ends_line(code) && at < s->text.size)
            continue;
        items_add(r, &lines,
                  object_of_string(
                      string_part(r, s, begin, keeps_ends || !ends_line(code) ? at : before)));
        begin = at;
    }
    return lines;
}

static struct object splitlines(const struct call *c)
{
    return object_of_items(c->r, TYPE_LIST, string_lines(c->r, c->subject.string, call_flag(c, 0)));
}

const struct string *string_join(struct rendering *r, const struct string *separator,
                                 struct list items)
{
    struct builder all = {0};

    for (int64_t i = 0; i < items.count && rendering_step(r, 1); i++) {
        if (i > 0)
            builder_add(r, &all, separator);
        builder_add(r, &all, need_string(r, list_item(&items, i)));
    }
    return builder_finish(r, &all);
}

static struct object join(const struct call *c)
{
    return object_of_string(
        string_join(c->r, c->subject.string, object_items(c->r, call_value(c, 0))));
}

const struct string *string_replace(struct rendering *r, const struct string *s,
                                    const struct string *old, const struct string *new,
                                    int64_t most)
{
    struct builder all = {0};
    int64_t done = 0;

    for (int64_t from = 0; most != 0 && from <= s->text.size && !r->failed; most -= most > 0) {
        int64_t at = search(r, s->text, (struct range){from, s->text.size}, old->text, FROM_LEFT);

        if (at < 0)
            break;
        builder_add(r, &all, string_part(r, s, done, at));
        builder_add(r, &all, new);
        from = done = at + old->text.size;
        if (old->text.size == 0) /* it is found once before each character, and at the end */
            from += MAX(string_offset(r, text_part(s->text, at, s->text.size), 1), 1);
    }
    if (!all.text.at)
        return s;
    builder_add(r, &all, string_part(r, s, done, s->text.size));
    return builder_finish(r, &all);
}

static struct object replace(const struct call *c)
{
    return object_of_string(string_replace(c->r, c->subject.string, call_string(c, 0),
                                           call_string(c, 1), call_integer(c, 2, -1)));
}

static bool has_affix(struct rendering *r, struct document text, struct document affix, int side)
{
    return text.size >= affix.size && rendering_scan(r, affix) &&
           text_starts_with(
               text_part(text, side == FROM_LEFT ? 0 : text.size - affix.size, text.size), affix);
}

static struct object starts_or_ends(const struct call *c)
{
    struct object given = call_value(c, 0);
    struct list affixes =
        given.type == TYPE_TUPLE ? *given.list : (struct list){.at = &given, .count = 1};

    for (int64_t i = 0; i < affixes.count && rendering_step(c->r, 1); i++)
        if (has_affix(c->r, c->subject.string->text,
                      need_string(c->r, list_item(&affixes, i))->text, c->builtin->variant))
            return object_of_boolean(true);
    return object_of_boolean(false);
}

static struct object remove_affix(const struct call *c)
{
    struct document text = c->subject.string->text, affix = call_string(c, 0)->text;
    int64_t size = has_affix(c->r, text, affix, c->builtin->variant) ? affix.size : 0;
    int64_t begin = c->builtin->variant == FROM_LEFT ? size : 0;

    return object_of_string(string_part(c->r, c->subject.string, begin, begin + text.size - size));
}

static int64_t byte_of_bound(const struct call *c, int parameter, int64_t otherwise)
{
    struct document text = c->subject.string->text;
    int64_t index = call_integer(c, parameter, 0);

    if (!call_has(c, parameter))
        return otherwise;
    return string_offset(c->r, text, index < 0 ? MAX(index + string_length(c->r, text), 0) : index);
}

static struct object find(const struct call *c)
{
    struct document text = c->subject.string->text;
    struct range within = {byte_of_bound(c, 1, 0), byte_of_bound(c, 2, text.size)};
    int64_t at = range_size(within) < 0
                     ? -1
                     : search(c->r, text, within, call_string(c, 0)->text, c->builtin->variant);

    if (at < 0 && ends_with(c->builtin->name, "index"))
        rendering_fail(c->r, "%s does not find the text", c->builtin->name);
    return object_of_integer(at < 0 ? -1 : string_length(c->r, text_part(text, 0, at)));
}

static struct object count(const struct call *c)
{
    struct document text = c->subject.string->text, wanted = call_string(c, 0)->text;

    if (wanted.size == 0)
        return object_of_integer(string_length(c->r, text) + 1);
    return object_of_integer(rendering_step(c->r, text.size) ? text_count(text, wanted) : 0);
}

static struct object in_case(const struct call *c)
{
    return object_of_string(
        string_in_case(c->r, c->subject.string, (enum letter_case)c->builtin->variant));
}

static struct object is_class(const struct call *c)
{
    return object_of_boolean(string_is(c->r, c->subject.string->text, c->builtin->name));
}

const struct builtin string_methods[] = {
    {.name = "strip", .run = strip, .parameters = "chars", .variant = STRIP_BOTH},
    {.name = "lstrip", .run = strip, .parameters = "chars", .variant = STRIP_LEFT},
    {.name = "rstrip", .run = strip, .parameters = "chars", .variant = STRIP_RIGHT},
    {.name = "split", .run = split_method, .parameters = "sep maxsplit", .variant = FROM_LEFT},
    {.name = "rsplit", .run = split_method, .parameters = "sep maxsplit", .variant = FROM_RIGHT},
    {.name = "partition", .run = partition, .parameters = "sep", .variant = FROM_LEFT},
    {.name = "rpartition", .run = partition, .parameters = "sep", .variant = FROM_RIGHT},
    {.name = "splitlines", .run = splitlines, .parameters = "keepends"},
    {.name = "join", .run = join, .parameters = "iterable"},
    {.name = "replace", .run = replace, .parameters = "old new count"},
    {.name = "startswith", .run = starts_or_ends, .parameters = "prefix", .variant = FROM_LEFT},
    {.name = "endswith", .run = starts_or_ends, .parameters = "suffix", .variant = FROM_RIGHT},
    {.name = "removeprefix", .run = remove_affix, .parameters = "prefix", .variant = FROM_LEFT},
    {.name = "removesuffix", .run = remove_affix, .parameters = "suffix", .variant = FROM_RIGHT},
    {.name = "find", .run = find, .parameters = "sub start end", .variant = FROM_LEFT},
    {.name = "rfind", .run = find, .parameters = "sub start end", .variant = FROM_RIGHT},
    {.name = "index", .run = find, .parameters = "sub start end", .variant = FROM_LEFT},
    {.name = "rindex", .run = find, .parameters = "sub start end", .variant = FROM_RIGHT},
    {.name = "count", .run = count, .parameters = "sub"},
    {.name = "format", .run = format_braces},
    {.name = "lower", .run = in_case, .parameters = "", .variant = CASE_LOWER},
    {.name = "upper", .run = in_case, .parameters = "", .variant = CASE_UPPER},
    {.name = "capitalize", .run = in_case, .parameters = "", .variant = CASE_CAPITAL},
    {.name = "title", .run = in_case, .parameters = "", .variant = CASE_TITLE},
    {.name = "isalnum", .run = is_class, .parameters = ""},
    {.name = "isalpha", .run = is_class, .parameters = ""},
    {.name = "isdigit", .run = is_class, .parameters = ""},
    {.name = "islower", .run = is_class, .parameters = ""},
    {.name = "isspace", .run = is_class, .parameters = ""},
    {.name = "isupper", .run = is_class, .parameters = ""},
    {0},
};
