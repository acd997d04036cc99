/* schema.c: walks a schema's members. */
#include "store/schema.h"

#include <stdlib.h>
#include <string.h>

#include "text/json_text.h"

/* Has the layout of every LIST, and is copied to and from one as bytes. */
typedef LIST(char) any_list;

static json_t *value_json(const struct member *member, const void *owner);

static json_t *items_json(const struct member *member, const void *value)
{
    const struct schema *schema = member->items;
    json_t *items = member->type == MEMBER_LIST ? json_array() : json_object();
    any_list list;

    memcpy(&list, value, sizeof list);
    for (int i = 0; i < list.count; i++) {
        const void *item = list.at + (size_t)i * schema->size;
        int status = member->type == MEMBER_LIST
                         ? json_array_append_new(items, schema_write(schema, item))
                         : json_object_set_new(items, *(const char *const *)item,
                                               value_json(schema->members, item));

        if (status != 0) {
            json_decref(items);
            return NULL;
        }
    }
    return items;
}

static json_t *value_json(const struct member *member, const void *owner)
{
    const void *value = (const char *)owner + member->offset;

    switch (member->type) {
    case MEMBER_COUNT:
        return json_integer(*(const int64_t *)value);
    case MEMBER_REAL:
        return json_real(*(const double *)value);
    case MEMBER_BOOL:
        return json_boolean(*(const bool *)value);
    case MEMBER_TEXT:
        return json_lossless(*(const char *const *)value);
    case MEMBER_CHECKSUM:
        return json_sprintf("%016" PRIx64, *(const uint64_t *)value);
    case MEMBER_LIST:
    case MEMBER_MAP:
        break;
    }
    return items_json(member, value);
}

json_t *schema_write(const struct schema *schema, const void *from)
{
    json_t *object = json_object();

    for (const struct member *m = schema->members; m < schema->members + schema->count; m++)
        if (json_object_set_new(object, m->name, value_json(m, from)) != 0) {
            json_decref(object);
            return NULL;
        }
    return object;
}

struct reading {
    struct arena *arena;
    const char *path;
    struct error *err;
};

static int read_value(const struct reading *r, const struct member *member, const json_t *json,
                      void *owner);

static int read_items(const struct reading *r, const struct member *member, const json_t *json,
                      void *value)
{
    const struct schema *schema = member->items;
    size_t count = json_is_array(json) ? json_array_size(json) : json_object_size(json);

    if (count > (size_t)member->most)
        return FAIL(r->err, IN_FILE(r->path),
                    "the file is damaged: %s has %zu entries, and the limit is %" PRId64,
                    member->name, count, member->most);

    any_list list = {.at = arena_alloc(r->arena, (int64_t)count, schema->size),
                     .count = (int)count,
                     .capacity = (int)count};
    void *at = json_object_iter((json_t *)json);
    for (size_t i = 0; i < count; i++) {
        void *item = list.at + i * schema->size;

        if (member->type == MEMBER_LIST) {
            TRY(schema_read(r->arena, schema, json_array_get(json, i), r->path, item, r->err));
            continue;
        }
        *(const char **)item = arena_strdup(r->arena, json_object_iter_key(at));
        TRY(read_value(r, schema->members, json_object_iter_value(at), item));
        at = json_object_iter_next((json_t *)json, at);
    }
    memcpy(value, &list, sizeof list);
    return 0;
}

static bool has_type(const json_t *json, enum member_type type)
{
    switch (type) {
    case MEMBER_COUNT:
        return json_is_integer(json);
    case MEMBER_REAL:
        return json_is_number(json);
    case MEMBER_BOOL:
        return json_is_boolean(json);
    case MEMBER_TEXT:
    case MEMBER_CHECKSUM:
        return json_is_string(json);
    case MEMBER_LIST:
        return json_is_array(json);
    case MEMBER_MAP:
        break;
    }
    return json_is_object(json);
}

static int malformed(const struct reading *r, const struct member *member)
{
    return FAIL(r->err, IN_FILE(r->path), "the file is damaged: %s is missing or malformed",
                member->name);
}

static int read_value(const struct reading *r, const struct member *member, const json_t *json,
                      void *owner)
{
    void *value = (char *)owner + member->offset;
    int64_t count = json_integer_value(json);

    if (!has_type(json, member->type))
        return malformed(r, member);
    switch (member->type) {
    case MEMBER_COUNT:
        if (count < 0 || count > member->most)
            return FAIL(r->err, IN_FILE(r->path),
                        "the file is damaged: %s is %" PRId64 ", and must be from 0 to %" PRId64,
                        member->name, count, member->most);
        *(int64_t *)value = count;
        return 0;
    case MEMBER_REAL:
        *(double *)value = json_number_value(json);
        return 0;
    case MEMBER_BOOL:
        *(bool *)value = json_is_true(json);
        return 0;
    case MEMBER_TEXT:
        *(const char **)value = json_lossless_text(r->arena, json);
        return *(const char **)value ? 0 : malformed(r, member);
    case MEMBER_CHECKSUM:
        *(uint64_t *)value = strtoull(json_string_value(json), NULL, 16);
        return 0;
    case MEMBER_LIST:
    case MEMBER_MAP:
        break;
    }
    return read_items(r, member, json, value);
}

int schema_read(struct arena *arena, const struct schema *schema, const json_t *object,
                const char *path, void *into, struct error *err)
{
    const struct reading reading = {.arena = arena, .path = path, .err = err};

    for (const struct member *m = schema->members; m < schema->members + schema->count; m++) {
        const json_t *json = json_object_get(object, m->name);

        if (json || !m->optional)
            TRY(read_value(&reading, m, json, into));
    }
    return 0;
}
