/* buffer.h: texts of known size, and runs of bytes and of ids that grow in an arena. */
#ifndef APT_BASE_BUFFER_H
#define APT_BASE_BUFFER_H

#include <string.h>

#include "base/arena.h"

/* Of a row, or of text that cannot be cut. It keeps every list's count within an int. */
#define MOST_TEXT_BYTES (128 * MIB)

/* A text, with the name that errors give it. It may hold NUL bytes. */
struct document {
    const char *name, *text;
    int64_t size;
};

typedef LIST(struct document) document_list;

typedef LIST(char) byte_list;
typedef LIST(int32_t) token_list;

/* Makes room for `extra` more bytes and a NUL, and gives where they go. */
static inline char *bytes_room(struct arena *arena, byte_list *list, int64_t extra)
{
    int64_t needed = list->count + extra + 1;

    if (!list->at || needed > list->capacity) {
        list->capacity = (int)MAX(needed, 2 * (int64_t)list->count);

        char *grown = arena_alloc(arena, list->capacity, 1);
        list->at = list->at ? memcpy(grown, list->at, (size_t)list->count) : grown;
    }
    return list->at + list->count;
}

static inline void bytes_add(struct arena *arena, byte_list *list, const void *bytes, int64_t size)
{
    *(char *)mempcpy(bytes_room(arena, list, size), bytes, (size_t)size) = '\0';
    list->count += (int)size;
}

static inline void ids_add(struct arena *arena, token_list *list, const int32_t *ids, int count)
{
    for (int i = 0; i < count; i++) {
        if (list->count == list->capacity)
            list->at = list_reserve(arena, list->at, list->count, &list->capacity, sizeof *ids);
        list->at[list->count++] = ids[i];
    }
}

static inline struct document text_of(const char *text)
{
    return (struct document){.name = NULL, .text = text, .size = (int64_t)strlen(text)};
}

static inline struct document text_of_bytes(byte_list list)
{
    return (struct document){.name = NULL, .text = list.at ? list.at : "", .size = list.count};
}

static inline struct document text_part(struct document text, int64_t begin, int64_t end)
{
    return (struct document){.name = text.name, .text = text.text + begin, .size = end - begin};
}

static inline bool text_starts_with(struct document text, struct document start)
{
    return text.size >= start.size && memcmp(text.text, start.text, (size_t)start.size) == 0;
}

static inline bool text_equal(struct document a, struct document b)
{
    return a.size == b.size && text_starts_with(a, b);
}

/* Where `wanted` first starts at or after `from`, or -1. */
static inline int64_t text_find(struct document text, int64_t from, struct document wanted)
{
    const char *found =
        memmem(text.text + from, (size_t)(text.size - from), wanted.text, (size_t)wanted.size);

    return found ? found - text.text : -1;
}

static inline int64_t text_count(struct document text, struct document wanted)
{
    int64_t count = 0;

    for (int64_t at = 0; (at = text_find(text, at, wanted)) >= 0; at += wanted.size)
        count++;
    return count;
}

#endif
