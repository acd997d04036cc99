/* text.h: names, patterns and quantities as people write and read them. */
#ifndef APT_BASE_TEXT_H
#define APT_BASE_TEXT_H

#include <string.h>

#include "base/arena.h"

typedef LIST(const char *) name_list;

static inline bool same_text(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline bool names_hold(name_list names, const char *wanted)
{
    EACH (name, names)
        if (same_text(name, wanted))
            return true;
    return false;
}

bool starts_with(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);

const char *join_texts(struct arena *arena, name_list texts, const char *separator);
/* "a, b or c". */
const char *join_choices(struct arena *arena, name_list names);

/* The few names that a slip in typing would best turn into the word; none if none is near. */
name_list nearest_names(struct arena *arena, const char *word, name_list names);
/* What to say after an unknown word: the nearest names, or else the choices if they are few. */
const char *suggest(struct arena *arena, const char *word, name_list names);

/* The length of the leading parts of a dotted path that match the pattern, or 0. `*` stands for
 * any run of characters within one part, so "block.*" covers "block.2.mlp.up" by 7. */
size_t pattern_covers(const char *pattern, const char *path);

/* "3h50m", "90s"; false if malformed. */
bool parse_duration(const char *text, double *seconds);
/* "8GiB", "500MB"; false if malformed. */
bool parse_bytes(const char *text, int64_t *bytes);

/* A short text returned by value, for use inside one call to printf. */
struct label {
    char text[96];
};

struct label format_bytes(int64_t bytes);
struct label format_count(double count);
struct label format_duration(double seconds);
/* The fewest digits that read back exactly. */
struct label format_real(double value);
/* The same, or null if the value is not finite. */
struct label format_json_real(double value);

/* NULL if the variable is unset or empty. */
const char *environment_value(const char *name);

#endif
