/* list_filters.c: the filters of lists, dicts and whatever else has items. */
#include <stdlib.h>

#include "jinja/builtins/builtin.h"

/* An attribute is an index, or a path such as "function.name" or "parts.0". */
static struct object attribute_of(struct rendering *r, struct object item, struct object path)
{
    if (path.type != TYPE_STRING)
        return path.type == TYPE_NONE ? item : object_index(r, item, path);

    struct document text = path.string->text;
    for (int64_t at = 0, end; at <= text.size && !r->failed; at = end + 1) {
        end = text_find(text, at, text_of("."));
        end = end < 0 ? text.size : end;

        const struct string *part = string_part(r, path.string, at, end);
        bool is_index = part->text.size < 10 && string_is(r, part->text, "isdigit");
        item = object_index(
            r, item,
            is_index ? object_of_integer(strtol(
                           arena_strndup(r->arena, text.text + at, (size_t)(end - at)), NULL, 10))
                     : object_of_string(part));
    }
    return item;
}

typedef LIST(struct entry) entry_list;

/* Each item, under the key that it is compared by. */
static entry_list keyed(struct rendering *r, struct list items, struct object attribute,
                        bool is_case_sensitive)
{
    entry_list entries = {0};

    for (int64_t i = 0; i < items.count && rendering_reserve(r, 4 * sizeof(struct entry)); i++) {
        struct object item = list_item(&items, i), key = attribute_of(r, item, attribute);

        if (key.type == TYPE_STRING && !is_case_sensitive)
            key = object_of_string(string_in_case(r, key.string, CASE_LOWER));
        PUSH(r->arena, entries, (struct entry){.key = key, .value = item});
    }
    return entries;
}

static struct object sorted(struct rendering *r, entry_list entries, bool descending)
{
    object_list items = {0};

    entries_sort(r, entries.at, entries.count, descending);
    EACH (entry, entries)
        items_add(r, &items, entry.value);
    return object_of_items(r, TYPE_LIST, items);
}

static struct object sort(const struct call *c)
{
    return sorted(
        c->r,
        keyed(c->r, object_items(c->r, c->subject), call_value_or(c, 2, NONE), call_flag(c, 1)),
        call_flag(c, 0));
}

static struct object items(const struct call *c)
{
    if (c->subject.type != TYPE_DICT && c->subject.type != TYPE_UNDEFINED)
        rendering_fail(c->r, "%s needs a dict, and is given %s", c->builtin->name,
                       object_type_name(c->subject));
    return object_of_items(c->r, TYPE_GENERATOR,
                           c->subject.type == TYPE_DICT ? dict_pairs(c->r, c->subject.dict)
                                                        : (object_list){0});
}

static struct object dictsort(const struct call *c)
{
    bool by_value = c->given[1] && text_equal(call_string(c, 1)->text, text_of("value"));

    return sorted(c->r, keyed(c->r, *items(c).list, object_of_integer(by_value), call_flag(c, 0)),
                  call_flag(c, 2));
}

static struct object unique(const struct call *c)
{
    entry_list entries =
        keyed(c->r, object_items(c->r, c->subject), call_value_or(c, 1, NONE), call_flag(c, 0));
    struct dict seen = {0};
    object_list kept = {0};

    EACH (entry, entries)
        if (!dict_find(c->r, &seen, entry.key)) {
            dict_append(c->r, &seen, entry.key, NONE);
            items_add(c->r, &kept, entry.value);
        }
    return object_of_items(c->r, TYPE_GENERATOR, kept);
}

/* The variant is 1 for the largest, and -1 for the smallest. */
static struct object extreme(const struct call *c)
{
    entry_list entries =
        keyed(c->r, object_items(c->r, c->subject), call_value_or(c, 1, NONE), call_flag(c, 0));
    struct entry best = {0};

    EACH (entry, entries)
        if (entry_index == 0 || c->builtin->variant * objects_order(c->r, entry.key, best.key) > 0)
            best = entry;
    return best.value;
}

static struct object sum(const struct call *c)
{
    entry_list entries =
        keyed(c->r, object_items(c->r, c->subject), call_value_or(c, 0, NONE), true);
    struct object total = call_value_or(c, 1, object_of_integer(0));

    for (int i = 0; i < entries.count && !c->r->failed; i++)
        total = object_operate(c->r, "+", total, entries.at[i].key);
    return total;
}

static struct object join(const struct call *c)
{
    entry_list entries =
        keyed(c->r, object_items(c->r, c->subject), call_value_or(c, 1, NONE), true);
    object_list texts = {0};

    for (int i = 0; i < entries.count && !c->r->failed; i++)
        items_add(c->r, &texts, object_of_string(object_str(c->r, entries.at[i].key)));
    return object_of_string(string_join(c->r, object_str(c->r, call_value(c, 0)),
                                        (struct list){.at = texts.at, .count = texts.count}));
}

static struct object length(const struct call *c)
{
    return object_of_integer(object_length(c->r, c->subject));
}

static struct object to_list(const struct call *c)
{
    return object_of_list(c->r, TYPE_LIST, object_items(c->r, c->subject));
}

static struct object first(const struct call *c)
{
    if (c->subject.type == TYPE_STRING)
        return object_index(c->r, c->subject, object_of_integer(0));

    struct list all = object_items(c->r, c->subject);
    if (all.count == 0)
        return UNDEFINED;
    if (c->subject.type == TYPE_GENERATOR) /* it keeps the rest */
        *c->subject.list = (struct list){.at = all.at + 1, .count = all.count - 1};
    return list_item(&all, 0);
}

static struct object last(const struct call *c)
{
    return object_index(c->r, c->subject.type == TYPE_STRING ? c->subject : to_list(c),
                        object_of_integer(-1));
}

static struct object reverse(const struct call *c)
{
    const struct object backwards[] = {NONE, NONE, object_of_integer(-1)};
    struct object reversed =
        object_slice(c->r, c->subject.type == TYPE_STRING ? c->subject : to_list(c), backwards);

    if (reversed.type == TYPE_LIST && c->subject.type != TYPE_GENERATOR)
        reversed.type = TYPE_GENERATOR;
    return reversed;
}

static struct object batch(const struct call *c)
{
    struct list all = object_items(c->r, c->subject);
    int64_t size = need_integer(c->r, call_value(c, 0));
    object_list batches = {0};

    if (size < 1)
        rendering_fail(c->r, "a batch has at least one item");
    for (int64_t at = 0; at < all.count && !c->r->failed;) {
        object_list one = {0};

        while (one.count < size && (at < all.count || call_has(c, 1)) && !c->r->failed)
            items_add(c->r, &one, at < all.count ? list_item(&all, at++) : call_value(c, 1));
        items_add(c->r, &batches, object_of_items(c->r, TYPE_LIST, one));
    }
    return object_of_items(c->r, TYPE_GENERATOR, batches);
}

/* To map and select, whatever is false has no items, none included. */
static struct list items_if_true(const struct call *c)
{
    return object_items(c->r, object_is_true(c->subject) ? c->subject : UNDEFINED);
}

/* Runs the filter or test that argument `index` names, with the arguments after it. */
static struct object apply(const struct call *c, int index, struct object item,
                           const struct builtin *need(struct rendering *, struct document))
{
    const struct builtin *builtin = need(c->r, need_string(c->r, c->all.at[index].value)->text);
    struct arguments rest = {.at = c->all.at + index + 1, .count = c->all.count - index - 1};

    if (!builtin || !rendering_enter(c->r))
        return UNDEFINED;

    struct object result = builtin_call(c->r, builtin, item, rest);
    rendering_leave(c->r);
    return result;
}

static struct object map_attribute(const struct call *c)
{
    struct list all = items_if_true(c);
    object_list mapped = {0};

    if (!c->given[0])
        rendering_fail(c->r, "map needs a filter or an attribute");
    for (int64_t i = 0; i < all.count && !c->r->failed; i++) {
        struct object value = attribute_of(c->r, list_item(&all, i), call_value(c, 0));

        items_add(c->r, &mapped,
                  value.type == TYPE_UNDEFINED && call_has(c, 1) ? call_value(c, 1) : value);
    }
    return object_of_items(c->r, TYPE_GENERATOR, mapped);
}

static struct object map(const struct call *c)
{
    static const struct builtin by_attribute = {
        .name = "map", .run = map_attribute, .parameters = "attribute default"};
    object_list mapped = {0};

    if (c->all.count == 0 || c->all.at[0].name)
        return builtin_call(c->r, &by_attribute, c->subject, c->all);

    struct list all = items_if_true(c);
    for (int64_t i = 0; i < all.count && !c->r->failed; i++)
        items_add(c->r, &mapped, apply(c, 0, list_item(&all, i), need_filter));
    return object_of_items(c->r, TYPE_GENERATOR, mapped);
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static struct object select_items(const struct call *c)
{
    int test = c->builtin->variant & BY_ATTRIBUTE ? 1 : 0; /* its place among the arguments */
    struct list all = items_if_true(c);
    object_list kept = {0};

    if (c->all.count < test)
        rendering_fail(c->r, "%s needs an attribute", c->builtin->name);
    for (int64_t i = 0; i < all.count && rendering_step(c->r, 1); i++) {
        struct object item = list_item(&all, i);
        struct object value = test ? attribute_of(c->r, item, c->all.at[0].value) : item;

        if (object_is_true(c->all.count > test ? apply(c, test, value, need_test) : value) !=
            (c->builtin->variant & REJECTS))
            items_add(c->r, &kept, item);
    }
    return object_of_items(c->r, TYPE_GENERATOR, kept);
}

const struct builtin list_filters[] = {
    {.name = "length", .run = length, .parameters = ""},
    {.name = "count", .run = length, .parameters = ""},
    {.name = "list", .run = to_list, .parameters = ""},
    {.name = "items", .run = items, .parameters = ""},
    {.name = "join", .run = join, .parameters = "d attribute"},
    {.name = "first", .run = first, .parameters = ""},
    {.name = "last", .run = last, .parameters = ""},
    {.name = "reverse", .run = reverse, .parameters = ""},
    {.name = "batch", .run = batch, .parameters = "linecount fill_with"},
    {.name = "map", .run = map},
    {.name = "select", .run = select_items, .variant = 0},
    {.name = "reject", .run = select_items, .variant = REJECTS},
    {.name = "selectattr", .run = select_items, .variant = BY_ATTRIBUTE},
    {.name = "rejectattr", .run = select_items, .variant = BY_ATTRIBUTE | REJECTS},
    {.name = "sort", .run = sort, .parameters = "reverse case_sensitive attribute"},
    {.name = "dictsort", .run = dictsort, .parameters = "case_sensitive by reverse"},
    {.name = "unique", .run = unique, .parameters = "case_sensitive attribute"},
    {.name = "min", .run = extreme, .parameters = "case_sensitive attribute", .variant = -1},
    {.name = "max", .run = extreme, .parameters = "case_sensitive attribute", .variant = 1},
    {.name = "sum", .run = sum, .parameters = "attribute start"},
    {0},
};
