/* name_table.h: a number for each name, found in constant time: most often its index in a list. */
#ifndef APT_BASE_NAME_TABLE_H
#define APT_BASE_NAME_TABLE_H

#include "base/arena.h"

enum { NOT_FOUND = -1 };

/* A zeroed table is empty. It grows in an arena, and borrows the names. */
struct name_table {
    struct name_slot *slots;
    int64_t count, capacity;
};

/* Replaces any number that the name had. */
void name_table_set(struct arena *arena, struct name_table *table, const char *name, int number);
/* The name's number, or NOT_FOUND. */
int name_table_find(const struct name_table *table, const char *name);

#endif
