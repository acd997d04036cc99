/* arena.c: bump allocation from a chain of blocks. */
#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Under AddressSanitizer each allocation is a block of its own, so that overruns are seen. */
#ifndef __has_feature
#define __has_feature(name) 0 /* NOLINT(bugprone-reserved-identifier) */
#endif
#if defined __SANITIZE_ADDRESS__ || __has_feature(address_sanitizer)
enum { BLOCK_BYTES = 0, ALIGNMENT = 1 };
#else
enum { BLOCK_BYTES = 64 * 1024, ALIGNMENT = _Alignof(max_align_t) };
#endif

struct arena_block {
    struct arena_block *older;
    int64_t used, size;
    max_align_t data[];
};

struct arena_duty {
    struct arena_duty *older;
    void (*release)(void *owner);
    void *owner;
};

static _Noreturn void exhausted(int64_t count, size_t size)
{
    fprintf(stderr, "apt-train: out of memory for %" PRId64 " items of %zu bytes\n", count, size);
    abort();
}

void *arena_alloc(struct arena *arena, int64_t count, size_t size)
{
    struct arena_block *block = arena->newest;
    int64_t bytes;

    if (count < 0 || !checked_mul(count, (int64_t)size, &bytes) || bytes > INT64_MAX / 2)
        exhausted(count, size);
    bytes = round_up(bytes, ALIGNMENT);
    if (!block || block->size - block->used < bytes) {
        /* Most scratch arenas hold little, and would spend their time on zeroing. */
        int64_t capacity = MAX(bytes, block ? BLOCK_BYTES : BLOCK_BYTES / 16);

        block = calloc(1, sizeof *block + (size_t)capacity);
        if (!block)
            exhausted(count, size);
        block->size = capacity;
        block->older = arena->newest;
        arena->newest = block;
    }
    block->used += bytes;
    return (char *)block->data + block->used - bytes;
}

void *arena_copy(struct arena *arena, const void *items, int64_t count, size_t size)
{
    void *copy = arena_alloc(arena, count, size);

    return count ? memcpy(copy, items, (size_t)count * size) : copy;
}

void arena_on_free(struct arena *arena, void (*release)(void *owner), void *owner)
{
    struct arena_duty duty = {.older = arena->duties, .release = release, .owner = owner};

    arena->duties = arena_copy(arena, &duty, 1, sizeof duty);
}

void arena_free(struct arena *arena)
{
    for (; arena->duties; arena->duties = arena->duties->older)
        arena->duties->release(arena->duties->owner);
    while (arena->newest) {
        struct arena_block *block = arena->newest;

        arena->newest = block->older;
        free(block);
    }
}

void arena_adopt(struct arena *arena, struct arena *other)
{
    struct arena_block **end = &other->newest;

    while (*end)
        end = &(*end)->older;
    *end = arena->newest;
    arena->newest = other->newest;
    for (const struct arena_duty *duty = other->duties; duty; duty = duty->older)
        arena_on_free(arena, duty->release, duty->owner);
    *other = (struct arena){0};
}

char *arena_strndup(struct arena *arena, const char *text, size_t length)
{
    return memcpy(arena_alloc(arena, (int64_t)length + 1, 1), text, length);
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return arena_strndup(arena, text, strlen(text));
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);

    char *text = arena_alloc(arena, (int64_t)length + 1, 1);
    va_start(args, format);
    vsnprintf(text, (size_t)length + 1, format, args);
    va_end(args);
    return text;
}

void *list_reserve(struct arena *arena, void *items, int count, int *capacity, size_t size)
{
    if (items && count < *capacity)
        return items;
    *capacity = MAX(4, 2 * count);

    void *grown = arena_alloc(arena, *capacity, size);
    return items ? memcpy(grown, items, (size_t)count * size) : grown;
}
