/* schema.h: structs to JSON objects and back, by a table that also holds each member's limit. */
#ifndef APT_STORE_SCHEMA_H
#define APT_STORE_SCHEMA_H

#include <jansson.h>

#include "base/arena.h"
#include "base/error.h"

enum member_type {
    MEMBER_COUNT,    /* int64_t, from 0 */
    MEMBER_REAL,     /* double, which must be finite */
    MEMBER_BOOL,     /* bool */
    MEMBER_TEXT,     /* const char *, of any bytes */
    MEMBER_CHECKSUM, /* uint64_t, as 16 hexadecimal digits */
    MEMBER_LIST,     /* a LIST of structs, as an array of objects */
    MEMBER_MAP,      /* a LIST of structs that are a name and one value, as an object */
};

struct member {
    const char *name;
    size_t offset;
    enum member_type type;
    bool optional;              /* older files lack it, and it then stays zero */
    int64_t most;               /* of a count, or of the items of a list or map */
    const struct schema *items; /* of a list or map */
};

struct schema {
    size_t size; /* of the struct */
    const struct member *members;
    int count;
};

#define MEMBER(key, kind, at) .name = (key), .type = MEMBER_##kind, .offset = (at)
#define SCHEMA(type, members)                 \
    {                                         \
        sizeof(type), members, COUNT(members) \
    }

/* A new object. NULL, and never a part of one, if a real is not finite or a map's name is not
 * UTF-8. */
json_t *schema_write(const struct schema *schema, const void *from);
/* Fills a zeroed struct, and ignores members that the schema lacks. `path` is for errors. */
int schema_read(struct arena *arena, const struct schema *schema, const json_t *object,
                const char *path, void *into, struct error *err);

#endif
