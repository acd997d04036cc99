/* typed.c: reads a setting as a given type, or says what was expected. */
#include <math.h>
#include <strings.h>

#include "config/setting.h"
#include "os/file.h"

static int expected(const struct setting *setting, const char *what, struct error *err)
{
    struct arena arena = {0};
    int status = FAIL(err, setting->loc, "%s is %.100s; it must be %s", setting->name,
                      setting_format(&arena, setting), what);

    arena_free(&arena);
    return status;
}

int setting_int(const struct setting *setting, int64_t *value, struct error *err)
{
    if (setting->type == SETTING_INT)
        *value = setting->integer;
    else if (setting->type == SETTING_REAL && fabs(setting->real) <= 0x1p53 &&
             setting->real == floor(setting->real))
        *value = (int64_t)setting->real;
    else
        return expected(setting, "a whole number", err);
    return 0;
}

int setting_real(const struct setting *setting, double *value, struct error *err)
{
    if ((setting->type != SETTING_INT && setting->type != SETTING_REAL) || !isfinite(setting->real))
        return expected(setting, "a finite number", err);
    *value = setting->real;
    return 0;
}

int setting_bool(const struct setting *setting, bool *value, struct error *err)
{
    if (setting->type != SETTING_BOOL)
        return expected(setting, "true or false", err);
    *value = setting->integer;
    return 0;
}

int setting_text(const struct setting *setting, const char **value, struct error *err)
{
    if (setting->type != SETTING_TEXT)
        return expected(setting, "a string", err);
    *value = setting->text;
    return 0;
}

/* A shell leaves ~ alone in -s data.train=~/a.txt. So did release 0.1.0, whose runs may therefore
 * lie in a folder of that name. */
const char *setting_start(struct arena *arena, const struct setting *setting, const char **rest)
{
    const char *home = environment_value("HOME");

    *rest = setting->text;
    if (!home || !starts_with(*rest, "~/") ||
        path_is_folder(path_join(arena, setting->folder, "~")))
        return setting->folder;
    *rest += 1 + strspn(*rest + 1, "/");
    return home;
}

int setting_path(struct arena *arena, const struct setting *setting, const char **path,
                 struct error *err)
{
    TRY(setting_text(setting, path, err));
    if (**path) {
        const char *folder = setting_start(arena, setting, path);

        *path = path_join(arena, folder, *path);
    }
    return 0;
}

/* The index of the space-separated entry that holds `word`, or -1. */
static int find_word(const char *words, const char *word,
                     int (*compare)(const char *, const char *, size_t))
{
    for (int index = 0; *words;) {
        size_t length = strcspn(words, " |");

        if (length == strlen(word) && compare(words, word, length) == 0)
            return index;
        index += words[length] == ' ';
        words += length + (words[length] != '\0');
    }
    return -1;
}

static int unknown_word(const struct setting *setting, const char *what, const char *word,
                        const char *words, struct error *err)
{
    struct arena arena = {0};
    name_list names = {0};

    for (; *words; words += strcspn(words, " "), words += strspn(words, " "))
        PUSH(&arena, names, arena_strndup(&arena, words, strcspn(words, " |")));

    int status = FAIL(err, setting->loc, "unknown %s \"%.100s\"; %s", what, word,
                      suggest(&arena, word, names));
    arena_free(&arena);
    return status;
}

int setting_choice(const struct setting *setting, const char *choices, int *index,
                   struct error *err)
{
    if (setting->type != SETTING_TEXT)
        return FAIL(err, setting->loc, "%s must be a string, one of: %s", setting->name, choices);
    *index = find_word(choices, setting->text, strncasecmp);
    return *index >= 0 ? 0 : unknown_word(setting, setting->name, setting->text, choices, err);
}

int setting_check_keys(const struct setting *group, const char *known, struct error *err)
{
    if (group->type != SETTING_GROUP)
        return expected(group, "a group: { KEY = VALUE; ... }", err);
    EACH (item, group->items)
        if (find_word(known, item->name, strncmp) < 0)
            return unknown_word(item, "key", item->name, known, err);
    return 0;
}
