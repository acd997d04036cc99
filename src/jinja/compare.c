/* compare.c: equality, order and membership. */
#include <stdlib.h>

#include "jinja/object.h"

static bool lists_equal(struct rendering *r, const struct list *a, const struct list *b)
{
    bool equal = a->count == b->count;

    for (int64_t i = 0; equal && i < a->count; i++)
        equal = objects_equal(r, list_item(a, i), list_item(b, i));
    return equal;
}

static bool dicts_equal(struct rendering *r, const struct dict *a, const struct dict *b)
{
    bool equal = a->entries.count == b->entries.count;

    for (int i = 0; equal && i < a->entries.count; i++) {
        const struct object *other = dict_find(r, b, a->entries.at[i].key);

        equal = other && objects_equal(r, a->entries.at[i].value, *other);
    }
    return equal;
}

static bool alike_equal(struct rendering *r, struct object a, struct object b)
{
    if (a.type == TYPE_STRING)
        return a.string->text.size == b.string->text.size && rendering_scan(r, a.string->text) &&
               text_equal(a.string->text, b.string->text);
    if (object_has_list(a))
        return a.list == b.list || (a.type != TYPE_GENERATOR && lists_equal(r, a.list, b.list));
    if (a.type == TYPE_DICT || a.type == TYPE_NAMESPACE)
        return a.dict == b.dict || (a.type == TYPE_DICT && dicts_equal(r, a.dict, b.dict));
    if (a.type == TYPE_LOOP || a.type == TYPE_CALLABLE)
        return a.type == TYPE_LOOP ? a.loop == b.loop : a.callable == b.callable;
    return true;
}

bool objects_equal(struct rendering *r, struct object a, struct object b)
{
    if (!rendering_enter(r))
        return false;

    bool equal = object_is_number(a) && object_is_number(b)
                     ? objects_order(r, a, b) == 0
                     : a.type == b.type && alike_equal(r, a, b);
    rendering_leave(r);
    return equal;
}

static int sign_of(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int lists_order(struct rendering *r, const struct list *a, const struct list *b)
{
    int order = 0;

    if (!rendering_enter(r))
        return 0;
    for (int64_t i = 0; order == 0 && !r->failed && i < MIN(a->count, b->count); i++)
        if (!objects_equal(r, list_item(a, i), list_item(b, i)))
            order = objects_order(r, list_item(a, i), list_item(b, i));
    rendering_leave(r);
    return order ? order : sign_of(a->count, b->count);
}

int objects_order(struct rendering *r, struct object a, struct object b)
{
    if (object_is_whole(a) && object_is_whole(b))
        return sign_of(a.integer, b.integer);
    if (object_is_number(a) && object_is_number(b))
        return (object_real(a) > object_real(b)) - (object_real(a) < object_real(b));
    if (a.type == TYPE_STRING && b.type == TYPE_STRING) { /* UTF-8 sorts as its code points do */
        struct document x = a.string->text, y = b.string->text;
        int order = rendering_scan(r, x) ? memcmp(x.text, y.text, (size_t)MIN(x.size, y.size)) : 0;

        return order ? order : sign_of(x.size, y.size);
    }
    if (a.type == b.type && (a.type == TYPE_LIST || a.type == TYPE_TUPLE))
        return lists_order(r, a.list, b.list);
    rendering_fail(r, "%s and %s have no order", object_type_name(a), object_type_name(b));
    return 0;
}

bool object_contains(struct rendering *r, struct object whole, struct object part)
{
    if (whole.type == TYPE_STRING)
        return rendering_scan(r, whole.string->text) &&
               text_find(whole.string->text, 0, need_string(r, part)->text) >= 0;
    if (whole.type == TYPE_DICT)
        return dict_find(r, whole.dict, part) != NULL;

    struct list items = object_items(r, whole);
    for (int64_t i = 0; i < items.count && !r->failed; i++)
        if (objects_equal(r, list_item(&items, i), part))
            return true;
    return false;
}

struct sorting {
    struct rendering *r;
    const struct entry *entries;
    bool descending;
};

static int compare_places(const void *a, const void *b, void *state)
{
    const struct sorting *s = state;
    int i = *(const int *)a, j = *(const int *)b;
    int order =
        rendering_step(s->r, 1) ? objects_order(s->r, s->entries[i].key, s->entries[j].key) : 0;

    return order == 0 ? i - j : s->descending ? -order : order;
}

void entries_sort(struct rendering *r, struct entry *entries, int count, bool descending)
{
    if (!rendering_reserve(r, count * (int64_t)(sizeof *entries + sizeof(int))))
        return;

    struct sorting sorting = {.r = r,
                              .entries = arena_copy(r->arena, entries, count, sizeof *entries),
                              .descending = descending};
    int *places = NEW_ARRAY(r->arena, int, count);
    for (int i = 0; i < count; i++)
        places[i] = i;
    qsort_r(places, (size_t)count, sizeof *places, compare_places, &sorting);
    for (int i = 0; i < count; i++)
        entries[i] = sorting.entries[places[i]];
}
