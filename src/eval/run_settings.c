/* run_settings.c: each is kept as -s would give it. */
#include "eval/run_settings.h"

#include "checkpoint/run_folder.h"
#include "os/file.h"
#include "report/history.h"
#include "text/json.h"
#include "text/json_text.h"

/* Groups merge, so their members may come from files in different folders. */
static void add_given(struct arena *arena, const char *prefix, const struct setting *group,
                      json_t *given)
{
    EACH (setting, group->items) {
        const char *key = arena_printf(arena, "%s%s", prefix, setting->name);

        if (setting->type == SETTING_GROUP)
            add_given(arena, arena_printf(arena, "%s.", key), setting, given);
        else
            json_object_set_new(given, key,
                                json_pack("{s:o, s:o}", "value",
                                          json_lossless(setting_format(arena, setting)), "folder",
                                          json_lossless(path_resolved(arena, setting->folder))));
    }
}

json_t *run_settings_json(struct arena *arena, const struct setting *root)
{
    json_t *given = json_object();

    add_given(arena, "", root, given);
    return given;
}

static bool is_among(const char *key, const char *patterns)
{
    struct arena arena = {0};
    bool found = false;

    for (char *rest = arena_strdup(&arena, patterns); rest && !found;)
        found = pattern_covers(strsep(&rest, " "), key) > 0;
    arena_free(&arena);
    return found;
}

/* DPO's reference needs the starting model, for pairs that the run has not scored. */
static bool bears_on_scoring(const char *key)
{
    return is_among(key, "data objective amp lora model.load model.fresh model.vars model.storage "
                         "train.seed train.batch train.exact train.freeze eval.samples") &&
           !is_among(key, "data.tokenizer data.template data.add_tokens amp.loss_scale "
                          "amp.growth_interval");
}

/* All rank below -s. A key that leaves others without effect ranks above those, as it must have in
 * the run, so that they are noted and not refused. */
static void attribute(struct setting *setting, const char *key, const char *folder, struct loc loc)
{
    setting->folder = folder;
    setting->loc = loc;
    setting->priority = is_among(key, "objective.type amp.level lora.load model.load") ? 0 : -1;
    EACH (item, setting->items)
        attribute(item, key, folder, loc);
}

static int restore(struct arena *arena, const char *key, const json_t *entry, struct setting *root,
                   struct error *err)
{
    const json_t *given_in = json_object_get(entry, "folder");
    const char *value = json_lossless_text(arena, json_object_get(entry, "value"));
    const char *folder = given_in ? json_lossless_text(arena, given_in) : ".";
    struct setting *own = NEW(arena, struct setting);

    own->type = SETTING_GROUP;
    if (!value || !folder)
        return FAIL(err, root->loc, "the file is damaged at %.100s; give a run file with -c", key);
    TRY(setting_override(arena, own, arena_printf(arena, "%s=%s", key, value), err));
    attribute(own, key, folder, root->loc);
    setting_merge(arena, root, own);
    return 0;
}

/* Patterns of the keys that were meant for the run's own data alone. Other rows are mostly like its
 * own, but their columns, once given, must not merge with the run's. */
static const char *left_behind(struct arena *arena, name_list overrides)
{
    if (!overrides_give(arena, overrides, "data.valid"))
        return NULL;
    return overrides_give(arena, overrides, "data.columns") ||
                   overrides_give(arena, overrides, "data.field")
               ? "data.format eval.samples data.columns data.field"
               : "data.format eval.samples";
}

/* Older records have the values without their folders, so those paths start from here. */
static int restore_all(struct arena *arena, json_t *record, const char *unwanted,
                       struct setting *root, struct error *err)
{
    json_t *given = json_object_get(record, RECORD_GIVEN), *entry;
    const char *key;

    json_object_foreach (given ? given : json_object_get(record, "settings"), key, entry)
        if (bears_on_scoring(key) && !(unwanted && is_among(key, unwanted)) &&
            (given || same_text(json_member_text(entry, "origin"), "given")))
            TRY(restore(arena, key, entry, root, err));
    return 0;
}

int run_settings_read(struct arena *arena, const char *path, name_list overrides,
                      struct setting **root, struct error *err)
{
    bool is_checkpoint = is_checkpoint_folder(arena, path);
    const char *run = is_checkpoint ? path_join(arena, path, "..") : path;
    const char *file = path_join(arena, run, RECORD_NAME);
    json_t *record;

    *root = NEW(arena, struct setting);
    **root = (struct setting){.name = "", .type = SETTING_GROUP, .folder = "."};
    if (!path_exists(file))
        return 0;
    (*root)->loc = IN_FILE(file);
    TRY(history_read_record(arena, run, &record, err));

    int status = restore_all(arena, record, left_behind(arena, overrides), *root, err);
    json_decref(record);
    return status;
}
