/* object.c: making lists and dicts, and what every object can be asked. */
#include "jinja/object.h"

#include "text/unicode.h"

const char *object_type_name(struct object o)
{
    static const char *const names[] = {
        [TYPE_UNDEFINED] = "an undefined value",
        [TYPE_NONE] = "none",
        [TYPE_BOOLEAN] = "a boolean",
        [TYPE_INTEGER] = "an integer",
        [TYPE_REAL] = "a real",
        [TYPE_STRING] = "a string",
        [TYPE_LIST] = "a list",
        [TYPE_TUPLE] = "a tuple",
        [TYPE_RANGE] = "a range",
        [TYPE_VIEW] = "a dict's view",
        [TYPE_GENERATOR] = "a generator",
        [TYPE_DICT] = "a dict",
        [TYPE_NAMESPACE] = "a namespace",
        [TYPE_LOOP] = "a loop",
        [TYPE_CALLABLE] = "a function",
    };

    return names[o.type];
}

struct object object_of_list(struct rendering *r, enum object_type type, struct list list)
{
    rendering_reserve(r, sizeof list);
    return (struct object){.type = type, .list = arena_copy(r->arena, &list, 1, sizeof list)};
}

struct object object_of_items(struct rendering *r, enum object_type type, object_list items)
{
    return object_of_list(r, type, (struct list){.at = items.at, .count = items.count});
}

void items_add(struct rendering *r, object_list *items, struct object item)
{
    if (rendering_reserve(r, 4 * sizeof item) && rendering_step(r, 1))
        PUSH(r->arena, *items, item);
}

static struct object object_of_pair(struct rendering *r, struct object first, struct object second)
{
    object_list both = {0};

    items_add(r, &both, first);
    items_add(r, &both, second);
    return object_of_items(r, TYPE_TUPLE, both);
}

struct object object_new_dict(struct rendering *r, enum object_type type)
{
    return (struct object){.type = type, .dict = KEEP(r, struct dict, .message = NO_MESSAGE)};
}

struct object *dict_find(struct rendering *r, const struct dict *dict, struct object key)
{
    for (int i = 0; i < dict->entries.count && !r->failed; i++)
        if (objects_equal(r, dict->entries.at[i].key, key))
            return &dict->entries.at[i].value;
    return NULL;
}

void dict_append(struct rendering *r, struct dict *dict, struct object key, struct object value)
{
    if (rendering_reserve(r, 4 * sizeof(struct entry)))
        PUSH(r->arena, dict->entries, (struct entry){.key = key, .value = value});
}

void dict_set(struct rendering *r, struct dict *dict, struct object key, struct object value)
{
    struct object *old = dict_find(r, dict, key);

    if (old)
        *old = value;
    else
        dict_append(r, dict, key, value);
}

object_list dict_pairs(struct rendering *r, const struct dict *dict)
{
    object_list pairs = {0};

    for (int i = 0; i < dict->entries.count && !r->failed; i++)
        items_add(r, &pairs, object_of_pair(r, dict->entries.at[i].key, dict->entries.at[i].value));
    return pairs;
}

const struct string *need_string(struct rendering *r, struct object o)
{
    if (o.type == TYPE_STRING)
        return o.string;
    rendering_fail(r, "%s stands where a string is needed", object_type_name(o));
    return &empty_string;
}

int64_t need_integer(struct rendering *r, struct object o)
{
    if (object_is_whole(o))
        return o.integer;
    rendering_fail(r, "%s stands where an integer is needed", object_type_name(o));
    return 0;
}

bool object_is_true(struct object o)
{
    if (object_is_number(o))
        return object_real(o) != 0;
    if (o.type == TYPE_STRING)
        return o.string->text.size > 0;
    if (o.type == TYPE_DICT)
        return o.dict->entries.count > 0;
    if (object_has_list(o) && o.type != TYPE_GENERATOR)
        return o.list->count > 0;
    return o.type != TYPE_UNDEFINED && o.type != TYPE_NONE;
}

int64_t object_length(struct rendering *r, struct object o)
{
    if (o.type == TYPE_STRING)
        return string_length(r, o.string->text);
    if (o.type == TYPE_DICT)
        return o.dict->entries.count;
    if (object_has_list(o) && o.type != TYPE_GENERATOR)
        return o.list->count;
    if (o.type != TYPE_UNDEFINED)
        rendering_fail(r, "%s has no length", object_type_name(o));
    return 0;
}

struct list object_items(struct rendering *r, struct object o)
{
    object_list items = {0};

    if (object_has_list(o)) {
        struct list list = *o.list;

        if (o.type == TYPE_GENERATOR)
            o.list->count = 0;
        return list;
    }
    if (o.type == TYPE_DICT) {
        EACH (entry, o.dict->entries)
            items_add(r, &items, entry.key);
    } else if (o.type == TYPE_STRING) {
        for (int64_t at = 0, start = 0; at < o.string->text.size && !r->failed; start = at) {
            utf8_next(o.string->text, &at);
            items_add(r, &items, object_of_string(string_part(r, o.string, start, at)));
        }
    } else if (o.type != TYPE_UNDEFINED) {
        rendering_fail(r, "%s has no items", object_type_name(o));
    }
    return (struct list){.at = items.at, .count = items.count};
}
