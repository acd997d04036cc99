/* key_value.c: reads and formats one key's value, as its row in the table says. */
#include <strings.h>

#include "config/keys.h"

static int check_range(const struct key *key, const struct setting *setting, double value,
                       struct error *err)
{
    if (key->above ? value <= key->min : value < key->min)
        return FAIL(err, setting->loc, "%s is %.15g; it must be %s %.15g", key->path, value,
                    key->above ? "above" : "at least", key->min);
    if (key->max != 0 && (key->below ? value >= key->max : value > key->max))
        return FAIL(err, setting->loc, "%s is %.15g; it must be %s %.15g", key->path, value,
                    key->below ? "below" : "at most", key->max);
    return 0;
}

static int read_int(const struct key *key, const struct setting *setting, int64_t *value,
                    struct error *err)
{
    if (setting->type == SETTING_TEXT && key->unit == UNIT_KEPT) {
        int choice;

        TRY(setting_choice(setting, "all none", &choice, err));
        *value = choice == 0 ? KEEP_ALL : KEEP_NONE;
        return 0;
    }
    if (key->unit == UNIT_KEPT && setting->type == SETTING_INT && setting->integer < 1)
        return FAIL(err, setting->loc, "%s must be at least 1, \"all\" or \"none\"", key->path);
    if (key->unit != UNIT_BYTES)
        TRY(setting_int(setting, value, err));
    else if (setting->type != SETTING_TEXT || !parse_bytes(setting->text, value))
        return FAIL(err, setting->loc, "%s must be a size with its unit, such as \"8GiB\"",
                    key->path);
    return check_range(key, setting, (double)*value, err);
}

static int read_real(const struct key *key, const struct setting *setting, double *value,
                     struct error *err)
{
    if (setting->type != SETTING_TEXT || key->unit != UNIT_SECONDS)
        TRY(setting_real(setting, value, err));
    else if (!parse_duration(setting->text, value))
        return FAIL(err, setting->loc, "%s is \"%s\"; write a time such as \"3h50m\" or \"90s\"",
                    key->path, setting->text);
    return check_range(key, setting, *value, err);
}

static int read_choice(const struct key *key, const struct setting *setting, unsigned *value,
                       struct error *err)
{
    int index;

    TRY(setting_choice(setting, key->choices, &index, err));
    *value = (unsigned)index;
    return 0;
}

static int read_period(const struct key *key, const struct setting *setting, struct period *period,
                       struct error *err)
{
    if (setting->type == SETTING_REAL && setting->real > 0 && setting->real < 1) {
        period->share = setting->real;
        return 0;
    }
    if (setting_int(setting, &period->steps, err) != 0)
        return FAIL(err, setting->loc,
                    "%s must be a whole number of steps, or a share of the run between 0 and 1",
                    key->path);
    return check_range(key, setting, (double)period->steps, err);
}

static int read_interval(const struct key *key, const struct setting *setting,
                         struct interval *interval, struct error *err)
{
    bool takes_time = key->unit == UNIT_SECONDS;

    if (setting->type != SETTING_TEXT)
        return read_int(key, setting, &interval->steps, err);
    interval->is_epoch = strcasecmp(setting->text, "epoch") == 0;
    if (interval->is_epoch)
        return 0;
    if (takes_time && parse_duration(setting->text, &interval->seconds))
        return check_range(key, setting, interval->seconds, err);
    return FAIL(err, setting->loc, "%s is \"%.100s\"; write a whole number of steps%s or \"epoch\"",
                key->path, setting->text, takes_time ? ", a time such as \"3h50m\"," : "");
}

static int read_list(struct arena *arena, const struct key *key, const struct setting *setting,
                     setting_list *list, struct error *err)
{
    *list = setting_items(arena, setting);
    if (key->max != 0 && list->count > key->max)
        return FAIL(err, setting->loc, "%s has %d items; it takes at most %.0f", key->path,
                    list->count, key->max);
    return 0;
}

int key_read(struct arena *arena, const struct key *key, const struct setting *setting,
             struct config *config, struct error *err)
{
    void *member = (char *)config + key->offset;

    switch (key->type) {
    case KEY_INT:
        return read_int(key, setting, member, err);
    case KEY_REAL:
        return read_real(key, setting, member, err);
    case KEY_BOOL:
        return setting_bool(setting, member, err);
    case KEY_CHOICE:
        return read_choice(key, setting, member, err);
    case KEY_PAIR:
        if (setting->type != SETTING_LIST || setting->items.count != 2)
            return FAIL(err, setting->loc, "%s must be two numbers, as in %s", key->path,
                        key->dflt);
        TRY(read_real(key, setting->items.at[0], member, err));
        return read_real(key, setting->items.at[1], (double *)member + 1, err);
    case KEY_INTERVAL:
        return read_interval(key, setting, member, err);
    case KEY_PERIOD:
        return read_period(key, setting, member, err);
    case KEY_LIST:
        return read_list(arena, key, setting, member, err);
    case KEY_TREE:
        *(const struct setting **)member = setting;
        break;
    }
    return 0;
}

const char *choice_name(struct arena *arena, const char *choices, unsigned index)
{
    for (; index > 0; index--)
        choices += strcspn(choices, " ") + 1;
    return arena_strndup(arena, choices, strcspn(choices, " |"));
}

const char *key_format(struct arena *arena, const struct key *key, const struct config *config)
{
    const void *member = (const char *)config + key->offset;
    const double *reals = member;
    const struct period *period = member;

    if (key->format)
        return key->format(arena, config);
    switch (key->type) {
    case KEY_INT:
        return arena_printf(arena, "%" PRId64, *(const int64_t *)member);
    case KEY_REAL:
        return arena_strdup(arena, format_real(*reals).text);
    case KEY_BOOL:
        return *(const bool *)member ? "true" : "false";
    case KEY_CHOICE:
        return choice_name(arena, key->choices, *(const unsigned *)member);
    case KEY_PAIR:
        return arena_printf(arena, "[%s, %s]", format_real(reals[0]).text,
                            format_real(reals[1]).text);
    case KEY_PERIOD:
        return period->share > 0 ? arena_strdup(arena, format_real(period->share).text)
                                 : arena_printf(arena, "%" PRId64, period->steps);
    case KEY_LIST:
        return setting_format(
            arena, &(struct setting){.type = SETTING_LIST, .items = *(const setting_list *)member});
    case KEY_INTERVAL:
    case KEY_TREE:
        break;
    }
    const struct setting *setting = config_given(config, key->path);
    return setting ? setting_format(arena, setting) : "";
}
