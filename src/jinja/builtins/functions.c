/* functions.c: the global functions, and the methods of lists, dicts and loops. Those that would
 * change a list or a dict are missing, as transformers' sandbox forbids them. */
#include <time.h>

#include "jinja/evaluate.h"

enum { MOST_RANGE = 100000 }; /* the sandbox's */

static struct object range(const struct call *c)
{
    int64_t start = c->given[1] ? call_integer(c, 0, 0) : 0;
    int64_t stop = need_integer(c->r, call_value(c, c->given[1] != NULL));
    int64_t step = call_integer(c, 2, 1), count = MOST_RANGE + 1;

    if (step != 0 && MIN(MIN(start, stop), step) > -INT32_MAX &&
        MAX(MAX(start, stop), step) < INT32_MAX)
        count = step < 0 ? ceil_div(start - stop, -step) : ceil_div(stop - start, step);
    if (count > MOST_RANGE) {
        rendering_fail(c->r, "a range has at most %d items, and a step that is not 0", MOST_RANGE);
        return UNDEFINED;
    }
    return object_of_list(c->r, TYPE_RANGE,
                          (struct list){.count = MAX(count, 0), .start = start, .step = step});
}

/* From a dict, or from pairs. */
static void add_entries(struct rendering *r, struct dict *dict, struct object source)
{
    struct list items = object_items(r, source);

    for (int64_t i = 0; i < items.count && !r->failed; i++) {
        struct object item = list_item(&items, i);

        if (source.type == TYPE_DICT)
            dict_set(r, dict, item, source.dict->entries.at[i].value);
        else if (object_length(r, item) == 2)
            dict_set(r, dict, object_index(r, item, object_of_integer(0)),
                     object_index(r, item, object_of_integer(1)));
        else
            rendering_fail(r, "a dict is made of pairs");
    }
}

static struct object make_dict(const struct call *c)
{
    struct object made = object_new_dict(c->r, (enum object_type)c->builtin->variant);

    for (int i = 0; i < c->all.count; i++) {
        const struct argument *argument = &c->all.at[i];

        if (argument->name)
            dict_set(c->r, made.dict, object_of_string(string_of(c->r, text_of(argument->name))),
                     argument->value);
        else
            add_entries(c->r, made.dict, argument->value);
    }
    return made;
}

static struct object raise_exception(const struct call *c)
{
    struct document message = object_str(c->r, call_value(c, 0))->text;

    rendering_fail(c->r, "%.*s", (int)message.size, message.text);
    return UNDEFINED;
}

/* The date is fixed, so that ids never change from day to day. It is the one that Llama 3.2's
 * template takes when it has no clock. */
static struct object strftime_now(const struct call *c)
{
    enum { MOST_BYTES = 256 };
    static const struct tm day = {
        .tm_year = 124, .tm_mon = 6, .tm_mday = 26, .tm_wday = 5, .tm_yday = 207, .tm_isdst = -1};
    struct document format = call_string(c, 0)->text;

    if (!rendering_reserve(c->r, MOST_BYTES + format.size))
        return UNDEFINED;

    char *text = arena_alloc(c->r->arena, MOST_BYTES, 1);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    size_t size = strftime(text, MOST_BYTES,
                           arena_strndup(c->r->arena, format.text, (size_t)format.size), &day);
#pragma GCC diagnostic pop
    if (size == 0 && format.size > 0) {
        rendering_fail(c->r, "a date has from 1 to %d bytes", MOST_BYTES - 1);
        return UNDEFINED;
    }
    return object_of_string(string_of(c->r, text_of(text)));
}

const struct builtin jinja_functions[] = {
    {.name = "dict", .run = make_dict, .variant = TYPE_DICT},
    {.name = "namespace", .run = make_dict, .variant = TYPE_NAMESPACE},
    {.name = "raise_exception", .run = raise_exception, .parameters = "message"},
    {.name = "range", .run = range, .parameters = "start stop step"},
    {.name = "strftime_now", .run = strftime_now, .parameters = "format"},
    {0},
};

static struct object copy(const struct call *c)
{
    return c->subject;
}

static struct object get(const struct call *c)
{
    const struct object *found = dict_find(c->r, c->subject.dict, call_value(c, 0));

    return found ? *found : call_value_or(c, 1, NONE);
}

enum { VIEW_ITEMS, VIEW_KEYS, VIEW_VALUES };

static struct object view(const struct call *c)
{
    object_list items = {0};

    if (c->builtin->variant == VIEW_ITEMS)
        return object_of_items(c->r, TYPE_VIEW, dict_pairs(c->r, c->subject.dict));
    EACH (entry, c->subject.dict->entries)
        items_add(c->r, &items, c->builtin->variant == VIEW_KEYS ? entry.key : entry.value);
    return object_of_items(c->r, TYPE_VIEW, items);
}

const struct builtin dict_methods[] = {
    {.name = "copy", .run = copy, .parameters = ""},
    {.name = "get", .run = get, .parameters = "key default"},
    {.name = "items", .run = view, .parameters = "", .variant = VIEW_ITEMS},
    {.name = "keys", .run = view, .parameters = "", .variant = VIEW_KEYS},
    {.name = "values", .run = view, .parameters = "", .variant = VIEW_VALUES},
    {0},
};

static struct object count_items(const struct call *c)
{
    int64_t count = 0;

    for (int64_t i = 0; i < c->subject.list->count && !c->r->failed; i++)
        count += objects_equal(c->r, list_item(c->subject.list, i), call_value(c, 0));
    return object_of_integer(count);
}

static struct object index_of(const struct call *c)
{
    for (int64_t i = 0; i < c->subject.list->count && !c->r->failed; i++)
        if (objects_equal(c->r, list_item(c->subject.list, i), call_value(c, 0)))
            return object_of_integer(i);
    rendering_fail(c->r, "index does not find the item");
    return UNDEFINED;
}

const struct builtin list_methods[] = {
    {.name = "copy", .run = copy, .parameters = ""},
    {.name = "count", .run = count_items, .parameters = "value"},
    {.name = "index", .run = index_of, .parameters = "value"},
    {0},
};

static struct object cycle(const struct call *c)
{
    if (c->all.count > 0)
        return c->all
            .at[loop_attribute(c->r, c->subject.loop, text_of("index0")).integer % c->all.count]
            .value;
    rendering_fail(c->r, "cycle is given nothing");
    return UNDEFINED;
}

const struct builtin loop_methods[] = {
    {.name = "cycle", .run = cycle},
    {0},
};
