/* guess.c: looks an unknown name up among our keys and other trainers' names for them. */
#include <ctype.h>

#include "config/foreign.h"
#include "config/keys.h"

static const char *last_part(const char *path)
{
    const char *dot = strrchr(path, '.');

    return dot ? dot + 1 : path;
}

/* As the table spells it: "--Eval.Steps" is "eval_steps". */
static const char *as_word(struct arena *arena, const char *path)
{
    char *word = arena_strdup(arena, path + strspn(path, "-"));

    for (char *c = word; *c; c++)
        *c = (char)(*c == '-' || *c == '.' ? '_' : tolower((unsigned char)*c));
    return word;
}

static name_list their_names(struct arena *arena, const struct foreign_name *row)
{
    char *rest = arena_strdup(arena, row->theirs);
    name_list names = {0};

    while (rest)
        PUSH(arena, names, strsep(&rest, " "));
    return names;
}

static bool is_empty(struct guess guess)
{
    return !guess.meant.count && !guess.remark;
}

static struct guess find_theirs(struct arena *arena, const char *word)
{
    struct guess guess = {0};

    for (int i = 0; i < foreign_name_count; i++) {
        const struct foreign_name *row = &foreign_names[i];
        name_list names = their_names(arena, row);

        EACH (name, names)
            if (same_text(name, word)) {
                guess.remark = row->remark;
                if (row->ours)
                    PUSH(arena, guess.meant, row->ours);
            }
    }
    return guess;
}

/* Words such as dropout, layers and train mean an adapter's only with their group. */
static bool is_named(struct arena *arena, const struct key *key, const char *word)
{
    return same_text(as_word(arena, key->path), word) ||
           (same_text(last_part(key->path), word) && !starts_with(key->path, "lora."));
}

/* The keys that the word names, with their group or without; or else the shipped models' var. */
static struct guess find_ours(struct arena *arena, const char *word)
{
    struct guess guess = {0};

    for (const struct key *key = config_keys; key < config_keys + config_key_count; key++)
        if (is_named(arena, key, word))
            PUSH(arena, guess.meant, key->path);
    for (int i = 0; i < foreign_name_count && !guess.meant.count; i++)
        if (foreign_names[i].ours && same_text(last_part(foreign_names[i].ours), word))
            PUSH(arena, guess.meant, foreign_names[i].ours);
    return guess;
}

/* Theirs come first, as a word that both use needs its remark. */
static struct guess find_word(struct arena *arena, const char *word)
{
    struct guess theirs = find_theirs(arena, word);

    return is_empty(theirs) ? find_ours(arena, word) : theirs;
}

/* A slip is seldom in the first two letters, where ep_degree and dp_degree differ. */
static name_list words_starting_as(struct arena *arena, const char *word)
{
    name_list words = {0}, alike = {0};

    for (int i = 0; i < config_key_count; i++)
        PUSH(arena, words, last_part(config_keys[i].path));
    for (int i = 0; i < foreign_name_count; i++) {
        name_list names = their_names(arena, &foreign_names[i]);

        EACH (name, names)
            PUSH(arena, words, name);
    }
    EACH (known, words)
        if (strncmp(known, word, 2) == 0)
            PUSH(arena, alike, known);
    return alike;
}

/* From the surest reading to the least: eval.steps is their eval_steps, and not our train.steps. */
struct guess guess_setting(struct arena *arena, const char *path)
{
    const char *word = as_word(arena, last_part(path));
    struct guess guess = find_word(arena, as_word(arena, path));
    name_list keys = {0};

    for (int i = 0; i < config_key_count; i++)
        PUSH(arena, keys, config_keys[i].path);
    if (is_empty(guess))
        guess = find_word(arena, word);
    if (is_empty(guess))
        guess.meant = nearest_names(arena, path, keys);
    if (!is_empty(guess))
        return guess;

    name_list near = nearest_names(arena, word, words_starting_as(arena, word));
    return near.count ? find_word(arena, near.at[0]) : guess;
}

const char *guess_format(struct arena *arena, struct guess guess)
{
    if (!guess.meant.count)
        return guess.remark;
    return arena_printf(arena, "did you mean %s?%s%s", join_choices(arena, guess.meant),
                        guess.remark ? " " : "", guess.remark ? guess.remark : "");
}
