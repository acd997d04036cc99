/* access.c: attributes, items and slices. In Jinja, o.name and o[name] each fall back on the other,
 * so a schema without "items" gives the dict's method of that name, which is true. */
#include "jinja/builtins/builtin.h"
#include "jinja/evaluate.h"
#include "text/unicode.h"

static struct object method_of(struct rendering *r, struct object o, struct object name)
{
    const struct builtin *method =
        name.type == TYPE_STRING ? method_find(o, name.string->text) : NULL;

    if (!method)
        return UNDEFINED;
    return (struct object){.type = TYPE_CALLABLE,
                           .callable = KEEP(r, struct callable, .builtin = method, .subject = o)};
}

static struct object item_at(struct rendering *r, struct object o, int64_t index)
{
    int64_t length =
        o.type == TYPE_STRING && index >= 0 ? o.string->text.size : object_length(r, o);

    index += index < 0 ? length : 0;
    if (index < 0 || index >= length)
        return UNDEFINED;
    if (o.type != TYPE_STRING)
        return list_item(o.list, index);

    int64_t begin = string_offset(r, o.string->text, index), end = begin;
    if (begin == o.string->text.size)
        return UNDEFINED;
    utf8_next(o.string->text, &end);
    return object_of_string(string_part(r, o.string, begin, end));
}

static bool has_positions(struct object o)
{
    return o.type >= TYPE_STRING && o.type <= TYPE_RANGE;
}

struct object object_index(struct rendering *r, struct object o, struct object key)
{
    const struct object *found =
        o.type == TYPE_DICT || o.type == TYPE_NAMESPACE ? dict_find(r, o.dict, key) : NULL;

    if (found)
        return *found;
    if (o.type == TYPE_UNDEFINED) {
        struct document name = object_str(r, key)->text;

        rendering_fail(r, "\"%.*s\" is asked of an undefined value", (int)name.size, name.text);
    }
    if (has_positions(o) && object_is_whole(key))
        return item_at(r, o, key.integer);

    struct object method = method_of(r, o, key);
    return o.type == TYPE_LOOP && key.type == TYPE_STRING && method.type == TYPE_UNDEFINED
               ? loop_attribute(r, o.loop, key.string->text)
               : method;
}

struct object object_attribute(struct rendering *r, struct object o, struct object name)
{
    struct object method = o.type == TYPE_DICT ? method_of(r, o, name) : UNDEFINED;

    return method.type == TYPE_UNDEFINED ? object_index(r, o, name) : method;
}

static int64_t slice_bound(struct rendering *r, struct object bound, int64_t length, bool backwards,
                           int64_t otherwise)
{
    if (bound.type == TYPE_NONE)
        return otherwise;

    int64_t at = need_integer(r, bound);
    return MIN(MAX(at < 0 ? at + length : at, -(int64_t)backwards), length - backwards);
}

static struct object take(struct rendering *r, struct object o, int64_t start, int64_t count,
                          int64_t step)
{
    if (o.type == TYPE_STRING && step == 1)
        return object_of_string(string_part(r, o.string, string_offset(r, o.string->text, start),
                                            string_offset(r, o.string->text, start + count)));

    struct list all = object_items(r, o);
    if (all.at && step == 1)
        return object_of_list(r, o.type, (struct list){.at = all.at + start, .count = count});

    struct builder text = {0};
    object_list items = {0};
    for (int64_t i = 0; i < count && !r->failed; i++)
        if (o.type == TYPE_STRING)
            builder_add(r, &text, need_string(r, list_item(&all, start + i * step)));
        else
            items_add(r, &items, list_item(&all, start + i * step));
    return o.type == TYPE_STRING ? object_of_string(builder_finish(r, &text))
                                 : object_of_items(r, o.type, items);
}

struct object object_slice(struct rendering *r, struct object o, const struct object bounds[3])
{
    int64_t step = bounds[2].type == TYPE_NONE ? 1 : need_integer(r, bounds[2]);

    if (!has_positions(o) || step == 0) {
        rendering_fail(r, "%s cannot be sliced%s", object_type_name(o),
                       step ? "" : " in steps of 0");
        return UNDEFINED;
    }
    step = MIN(MAX(step, -INT32_MAX), INT32_MAX);

    int64_t length = object_length(r, o);
    bool backwards = step < 0;
    int64_t start = slice_bound(r, bounds[0], length, backwards, backwards ? length - 1 : 0);
    int64_t stop = slice_bound(r, bounds[1], length, backwards, backwards ? -1 : length);
    int64_t count = backwards ? ceil_div(start - stop, -step) : ceil_div(stop - start, step);
    return take(r, o, start, MAX(count, 0), step);
}
