/* config.c: reads a tree of settings into a struct config, by the key table. */
#include "config/config.h"

#include <strings.h>

#include "config/foreign.h"
#include "config/keys.h"

static bool is_group_name(const char *name)
{
    for (int i = 0; i < config_key_count; i++)
        if (starts_with(config_keys[i].path, name) && config_keys[i].path[strlen(name)] == '.')
            return true;
    return false;
}

static name_list top_names(struct arena *arena)
{
    name_list names = {0};

    PUSH(arena, names, "extends");
    for (const struct key *key = config_keys; key < config_keys + config_key_count; key++)
        PUSH(arena, names, arena_strndup(arena, key->path, strcspn(key->path, ".")));
    return names;
}

/* Other trainers have groups of their own, such as pipeline = { accumulate_steps = 4; }, whose
 * first key tells more than their name. */
static int unknown_key(struct arena *arena, const struct setting *setting, const char *path,
                       struct error *err)
{
    struct guess misspelt = {.meant = nearest_names(arena, path, top_names(arena))};
    const char *advice = guess_format(arena, misspelt);

    if (!advice && setting->type == SETTING_GROUP && setting->items.count > 0) {
        const char *inner = arena_printf(arena, "%s.%s", path, setting->items.at[0]->name);

        advice = guess_format(arena, guess_setting(arena, inner));
        path = advice ? inner : path;
    }
    if (!advice)
        advice = guess_format(arena, guess_setting(arena, path));
    return FAIL(err, setting->loc, "unknown key %.200s; %s", path,
                advice ? advice : "apt-train --keys lists the keys");
}

static int check_known(struct arena *arena, const struct setting *root, struct error *err)
{
    EACH (group, root->items) {
        if (same_text(group->name, "extends"))
            continue;
        if (!is_group_name(group->name))
            return unknown_key(arena, group, group->name, err);
        if (group->type != SETTING_GROUP)
            return FAIL(err, group->loc, "%s must be a group: %s = { KEY = VALUE; ... };",
                        group->name, group->name);
        EACH (setting, group->items) {
            const char *path = arena_printf(arena, "%s.%s", group->name, setting->name);

            if (!key_find(path))
                return unknown_key(arena, setting, path, err);
        }
    }
    return 0;
}

const struct setting *config_given(const struct config *config, const char *path)
{
    const struct setting *setting = setting_find(config->root, path);
    const struct key *key = key_find(path);

    assert(key);
    if (setting && key->unset && setting->type == SETTING_TEXT &&
        strcasecmp(setting->text, key->unset) == 0)
        return NULL;
    return setting;
}

struct loc config_loc(const struct config *config, const char *path)
{
    const struct setting *setting = setting_find(config->root, path);

    if (setting)
        return setting->loc;
    EACH (group, config->root->items)
        if (pattern_covers(group->name, path) && group->loc.line > 0)
            return group->loc;
    return config->root->loc;
}

const char *config_budget_key(const struct config *config)
{
    return config->train.tokens       ? "train.tokens"
           : config->train.epochs > 0 ? "train.epochs"
                                      : "train.steps";
}

static int read_key(struct arena *arena, const struct key *key, struct config *config,
                    struct error *err)
{
    const struct setting *setting = config_given(config, key->path);

    if (!setting && key->dflt) {
        struct setting *parsed;

        TRY(setting_parse(arena, arena_printf(arena, "value = %s;", key->dflt), "", &parsed, err));
        setting = parsed->items.at[0];
    }
    return setting ? key_read(arena, key, setting, config, err) : 0;
}

int config_from_tree(struct arena *arena, struct setting *root, struct config *config,
                     struct error *err)
{
    *config = (struct config){.root = root};
    TRY(check_known(arena, root, err));
    TRY(keys_settle_alternatives(config, root, err));
    for (int i = 0; i < config_key_count; i++)
        TRY(read_key(arena, &config_keys[i], config, err));
    TRY(phases_read(arena, &config->data, err));
    TRY(skip_read(arena, config->train.skip, &config->train.skipped_steps, err));
    TRY(groups_read(arena, &config->optimizer, err));
    return keys_check_together(arena, config, err);
}

int config_load(struct arena *arena, const char *path, name_list overrides, struct config *config,
                struct error *err)
{
    struct setting *root;

    TRY(setting_read_extended(arena, path, &root, err));
    EACH (assignment, overrides)
        TRY(setting_override(arena, root, assignment, err));
    return config_from_tree(arena, root, config, err);
}

const char *config_precision(const struct config *config)
{
    static const char *const names[][2] = {[AMP_O0] = {"fp32", "fp32"},
                                           [AMP_O1] = {"O1 bf16", "O1 fp16"},
                                           [AMP_O2] = {"O2 bf16", "O2 fp16"}};

    return names[config->amp.level][config->amp.dtype != AMP_BF16];
}
