/* name_table.c: open addressing with linear probing, in a table that is at most half full. */
#include "base/name_table.h"

#include <xxhash.h>

#include "base/text.h"

struct name_slot {
    const char *name; /* NULL while the slot is free */
    int number;
};

/* The name's slot, or the free one that it would take. The capacity is a power of two. */
static struct name_slot *slot_for(const struct name_table *table, const char *name)
{
    uint64_t mask = (uint64_t)table->capacity - 1, at = XXH3_64bits(name, strlen(name)) & mask;

    while (table->slots[at].name && !same_text(table->slots[at].name, name))
        at = (at + 1) & mask;
    return &table->slots[at];
}

static void grow(struct arena *arena, struct name_table *table)
{
    struct name_table old = *table;

    table->capacity = MAX(2 * old.capacity, 16);
    table->slots = NEW_ARRAY(arena, struct name_slot, table->capacity);
    for (int64_t i = 0; i < old.capacity; i++)
        if (old.slots[i].name)
            *slot_for(table, old.slots[i].name) = old.slots[i];
}

void name_table_set(struct arena *arena, struct name_table *table, const char *name, int number)
{
    if (2 * table->count >= table->capacity)
        grow(arena, table);

    struct name_slot *slot = slot_for(table, name);
    table->count += !slot->name;
    *slot = (struct name_slot){.name = name, .number = number};
}

int name_table_find(const struct name_table *table, const char *name)
{
    const struct name_slot *slot = table->count ? slot_for(table, name) : NULL;

    return slot && slot->name ? slot->number : NOT_FOUND;
}
