/* source.c: finds the model's text, and applies the run file's vars to it. */
#include "config/foreign.h"
#include "model/model.h"
#include "os/file.h"

name_list model_files_in(struct arena *arena, const char *folder)
{
    name_list files = folder_list(arena, folder), names = {0};

    EACH (file, files)
        if (ends_with(file, ".cfg"))
            PUSH(arena, names, arena_strndup(arena, file, strlen(file) - strlen(".cfg")));
    return names;
}

static int find_model(struct arena *arena, const struct setting *use, const char **path,
                      struct error *err)
{
    const char *folder = path_shipped(arena, "models");
    name_list shipped = model_files_in(arena, folder);

    TRY(setting_path(arena, use, path, err));
    if (strchr(use->text, '/') && !ends_with(use->text, ".cfg") &&
        (!path_exists(*path) || path_is_folder(*path)))
        return FAIL(err, use->loc,
                    "%s is no model file; a Hugging Face folder or a hub id goes in model.load",
                    use->text);
    if (strpbrk(use->text, "/."))
        return 0;
    EACH (name, shipped)
        if (same_text(name, use->text)) {
            *path = arena_printf(arena, "%s/%s.cfg", folder, name);
            return 0;
        }
    if (path_exists(*path) && !path_is_folder(*path))
        return 0;
    return FAIL(err, use->loc, "no model \"%s\" is shipped in %s; %s", use->text, folder,
                suggest(arena, use->text, shipped));
}

static int check_vars_group(const struct setting *vars, struct error *err)
{
    if (vars && vars->type != SETTING_GROUP)
        return FAIL(err, vars->loc, "vars must be a group: vars = { NAME = VALUE; ... };");
    return 0;
}

static int take_model(const struct setting *file, struct model_source *source, struct error *err)
{
    TRY(setting_check_keys(file, "vars layers", err));
    *source = (struct model_source){.vars = setting_find(file, "vars"),
                                    .layers = setting_find(file, "layers")};
    TRY(check_vars_group(source->vars, err));
    if (!source->layers)
        return FAIL(err, IN_FILE(file->loc.file),
                    "the model has no layers; write layers = ( ... );");
    return 0;
}

int model_source_find(struct arena *arena, const struct setting *use, struct model_source *source,
                      struct error *err)
{
    struct setting *file;
    const char *path;

    TRY(find_model(arena, use, &path, err));
    TRY(setting_read(arena, path, use->loc, &file, err));
    return take_model(file, source, err);
}

int model_source_parse(struct arena *arena, const char *text, const char *name,
                       struct model_source *source, struct error *err)
{
    struct setting *file;

    TRY(setting_parse(arena, text, name, &file, err));
    return take_model(file, source, err);
}

static struct setting *copy_tree(struct arena *arena, const struct setting *setting)
{
    struct setting *copy = arena_copy(arena, setting, 1, sizeof *copy);

    copy->items = (setting_list){0};
    EACH (item, setting->items)
        PUSH(arena, copy->items, copy_tree(arena, item));
    return copy;
}

void model_set_vars(struct arena *arena, struct model_source *source, const struct setting *vars)
{
    const struct setting none = {.name = "vars", .type = SETTING_GROUP};

    if (!vars || !vars->items.count)
        return;

    struct setting *merged = copy_tree(arena, source->vars ? source->vars : &none);
    setting_merge(arena, merged, copy_tree(arena, vars));
    source->vars = merged;
}

void model_set_var(struct arena *arena, struct model_source *source, const char *name,
                   const struct setting *value)
{
    struct setting var = *value, change = {.type = SETTING_GROUP};

    var.name = name;
    PUSH(arena, change.items, &var);
    model_set_vars(arena, source, &change);
}

/* The name may be config.json's or Megatron's for a var, or belong to a key of the run file. */
static const char *var_advice(struct arena *arena, const struct setting *vars, const char *name)
{
    static const char prefix[] = "model.vars.";
    struct guess guess = guess_setting(arena, arena_printf(arena, "vars.%s", name));
    name_list declared = {0};

    if (vars)
        EACH (var, vars->items)
            PUSH(arena, declared, var->name);

    const char *meant = guess.meant.count ? guess.meant.at[0] : NULL;
    if (meant && starts_with(meant, prefix) && setting_find(vars, meant + strlen(prefix)))
        guess.meant.at[0] += strlen(prefix);
    else if (!meant || starts_with(meant, prefix) || nearest_names(arena, name, declared).count)
        return suggest(arena, name, declared);
    return guess_format(arena, guess);
}

int model_override_vars(struct arena *arena, struct model_source *source,
                        const struct setting *overrides, struct error *err)
{
    if (!overrides)
        return 0;
    TRY(check_vars_group(overrides, err));
    EACH (var, overrides->items)
        if (!setting_find(source->vars, var->name))
            return FAIL(err, var->loc, "the model has no var %s; %s", var->name,
                        var_advice(arena, source->vars, var->name));
    model_set_vars(arena, source, overrides);
    return 0;
}

int model_source_read(struct arena *arena, const struct config *config, struct model_source *source,
                      struct error *err)
{
    if (config->model.layers) {
        *source = (struct model_source){.vars = config->model.vars, .layers = config->model.layers};
        return check_vars_group(source->vars, err);
    }
    if (!config->model.use)
        return FAIL(err, config_loc(config, "model.load"),
                    "there is no model, as model.load names no checkpoint and no Hugging Face "
                    "folder; set model.use, or write model.layers");
    TRY(model_source_find(arena, config->model.use, source, err));
    return model_override_vars(arena, source, config->model.vars, err);
}
