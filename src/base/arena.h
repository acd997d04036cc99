/* arena.h: memory that is freed all at once, and lists that grow in it. */
#ifndef APT_BASE_ARENA_H
#define APT_BASE_ARENA_H

#include "base/base.h"

/* A zeroed struct is an empty arena. */
struct arena {
    struct arena_block *newest;
    struct arena_duty *duties; /* from arena_on_free */
};

/* Zeroed memory for count items. Never NULL: aborts when the machine is exhausted. */
void *arena_alloc(struct arena *arena, int64_t count, size_t size) __attribute__((returns_nonnull));
void *arena_copy(struct arena *arena, const void *items, int64_t count, size_t size)
    __attribute__((returns_nonnull));
void arena_free(struct arena *arena);
/* Has arena_free call release(owner) first, as for a descriptor that lives as long as the memory.
 */
void arena_on_free(struct arena *arena, void (*release)(void *owner), void *owner);
/* Makes all of `other`'s memory the arena's, and leaves `other` empty. */
void arena_adopt(struct arena *arena, struct arena *other);

char *arena_strdup(struct arena *arena, const char *text);
char *arena_strndup(struct arena *arena, const char *text, size_t length);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

#define NEW(arena, type) ((type *)arena_alloc(arena, 1, sizeof(type)))
#define NEW_ARRAY(arena, type, count) ((type *)arena_alloc(arena, count, sizeof(type)))

/* A zeroed list is empty. Growing moves the items, so keep no pointer to one across a PUSH. */
#define LIST(type)           \
    struct {                 \
        type *at;            \
        int count, capacity; \
    }

#define PUSH(arena, list, ...)                                                     \
    do {                                                                           \
        (list).at = list_reserve(arena, (list).at, (list).count, &(list).capacity, \
                                 sizeof(__typeof__(*(list).at)));                  \
        (list).at[(list).count] = (__VA_ARGS__);                                   \
        (list).count++;                                                            \
    } while (0)

/* Visits a copy of each item; `break` and `continue` work as in any loop. */
#define EACH(item, list)                                                      \
    for (int item##_index = 0, item##_once = 1; item##_once; item##_once = 0) \
        for (__typeof__(*(list).at) item;                                     \
             item##_index < (list).count && ((item) = (list).at[item##_index], 1); item##_index++)

void *list_reserve(struct arena *arena, void *items, int count, int *capacity, size_t size)
    __attribute__((returns_nonnull));

#endif
