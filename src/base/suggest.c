/* suggest.c: which names a mistyped word may have meant. A wrong guess is worse than none, so a
 * name is near only if a slip of the fingers explains the word:
 *
 *     widht, Width     width           one edit in four to seven letters, two in eight or more
 *     gpu              not cpu         a shorter word must be right but for its case
 *     h200             not h100        another number is another thing
 *     block.*.atn      block.0.attn    a dotted path is compared part by part
 *     mlp.up           block.0.mlp.up  and may lack its first parts
 */
#include <ctype.h>

#include "base/name_table.h"
#include "base/text.h"

enum { LONGEST_PART = 63, FAR = 1000, MOST_GUESSES = 3, MOST_CHOICES = 24 };

/* One part of a dotted path, in lower case, and with _ for -. */
struct part {
    char letters[LONGEST_PART + 1], digits[LONGEST_PART + 1];
    int length;
};

/* Takes the last part off the first *length bytes of the path. */
static struct part take_last_part(const char *path, size_t *length)
{
    const char *dot = memrchr(path, '.', *length), *end = path + *length;
    struct part part = {0};
    int digits = 0;

    for (const char *c = dot ? dot + 1 : path; c < end && part.length < LONGEST_PART; c++) {
        part.letters[part.length++] = (char)(*c == '-' ? '_' : tolower((unsigned char)*c));
        if (isdigit((unsigned char)*c))
            part.digits[digits++] = *c;
    }
    *length = dot ? (size_t)(dot - path) : 0;
    return part;
}

/* Insertions, deletions, substitutions and swaps of neighbours. */
static int edit_distance(const struct part *x, const struct part *y)
{
    const char *a = x->letters, *b = y->letters;
    uint8_t d[LONGEST_PART + 1][LONGEST_PART + 1] = {{0}};

    for (int i = 0; i <= x->length; i++)
        for (int j = 0; j <= y->length; j++) {
            int edits = i + j;

            if (i > 0 && j > 0)
                edits = MIN(MIN(d[i - 1][j], d[i][j - 1]) + 1,
                            d[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                edits = MIN(edits, d[i - 2][j - 2] + 1);
            d[i][j] = (uint8_t)edits;
        }
    return d[x->length][y->length];
}

static int part_distance(const struct part *typed, const struct part *known)
{
    if (same_text(typed->letters, "*"))
        return 0;
    if (*typed->digits && *known->digits && !same_text(typed->digits, known->digits))
        return FAR;

    int edits = edit_distance(typed, known);
    return edits <= MIN(MAX(typed->length, known->length) / 4, 2) ? edits : FAR;
}

/* The dashes that open an option are no letters of it. */
static int path_distance(const char *word, const char *name)
{
    word += strspn(word, "-");
    name += strspn(name, "-");

    size_t word_left = strlen(word), name_left = strlen(name);
    int distance = word_left ? 0 : FAR;

    while (word_left && distance < FAR) {
        if (!name_left)
            return FAR;

        struct part typed = take_last_part(word, &word_left);
        struct part known = take_last_part(name, &name_left);
        distance += part_distance(&typed, &known);
    }
    return distance + (name_left > 0);
}

static name_list without_repeats(struct arena *arena, name_list names)
{
    struct name_table seen = {0};
    name_list unique = {0};

    EACH (name, names)
        if (name_table_find(&seen, name) == NOT_FOUND) {
            name_table_set(arena, &seen, name, 0);
            PUSH(arena, unique, name);
        }
    return unique;
}

name_list nearest_names(struct arena *arena, const char *word, name_list names)
{
    name_list nearest = {0};
    int least = FAR - 1;

    EACH (name, names) {
        int distance = path_distance(word, name);

        if (distance < least)
            nearest.count = 0;
        least = MIN(least, distance);
        if (distance == least)
            PUSH(arena, nearest, name);
    }
    nearest = without_repeats(arena, nearest);
    nearest.count = MIN(nearest.count, MOST_GUESSES);
    return nearest;
}

const char *suggest(struct arena *arena, const char *word, name_list names)
{
    name_list nearest = nearest_names(arena, word, names), choices = without_repeats(arena, names);

    if (nearest.count)
        return arena_printf(arena, "did you mean %s?", join_choices(arena, nearest));
    if (choices.count == 0)
        return "there is none to choose from";
    if (choices.count > MOST_CHOICES)
        return arena_printf(arena, "none of the %d names is like it", choices.count);
    return arena_printf(arena, "use %s", join_choices(arena, choices));
}
