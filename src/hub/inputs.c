/* inputs.c: which settings and arguments name something on the hub, and what is needed of it. */
#include "hub/inputs.h"

#include <limits.h>
#include <stdio.h>

#include "checkpoint/run_folder.h"
#include "hub/cache.h"
#include "os/file.h"
#include "readers/format.h"
#include "report/say.h"
#include "text/json.h"
#include "weights/hf_folder.h"
#include "weights/peft_config.h"
#include "weights/peft_folder.h"

#define WHAT "look for their files"

/* A link that leads nowhere, as to a disk that is not mounted, starts a path too. */
static bool looks_like_id(struct arena *arena, const char *folder, const char *text,
                          struct hub_name *name)
{
    if (!hub_parse_id(arena, text, name))
        return false;
    if (starts_with(text, HUB_SCHEME))
        return true;

    const char *org = path_join(arena, folder, path_folder(arena, name->repo));
    return !path_is_folder(org) && path_has_entry(org) == path_exists(org) &&
           !ends_with(text, ".safetensors") && !ends_with(text, ".json");
}

/* Only if it is one to every rank. */
static bool is_id(const struct fetcher *fetcher, const struct setting *named, struct hub_name *name)
{
    return named && named->type == SETTING_TEXT &&
           comm_min(fetcher->comm, looks_like_id(fetcher->arena, named->folder, named->text, name),
                    WHAT);
}

/* What looks like an id may be a mistyped path. */
static const char *path_hint(struct arena *arena, const struct setting *named, struct hub_name name)
{
    const char *org = path_folder(arena, name.repo), *own = path_name(name.repo);
    name_list near = nearest_names(arena, org, folder_list(arena, named->folder));

    if (starts_with(named->text, HUB_SCHEME))
        return NULL;
    EACH (folder, near)
        if (path_exists(arena_printf(arena, "%s/%s/%s", named->folder, folder, own)))
            return arena_printf(arena, " from the hub (did you mean the path %s/%s?)", folder, own);
    return arena_printf(arena, " from the hub (it is no path, as there is no folder %s)",
                        path_join(arena, named->folder, org));
}

static int fetch_setting(struct fetcher *fetcher, enum need need, const char *key,
                         const struct setting **setting, struct error *err)
{
    const struct setting *named = *setting;
    struct fetch_request request = {.need = need, .key = key};
    name_list files;

    if (!is_id(fetcher, named, &request.name)) {
        if (named && named->text && starts_with(named->text, HUB_SCHEME))
            return FAIL(err, named->loc,
                        "%.300s names no model on the hub; write ORG/NAME or ORG/NAME@REVISION",
                        named->text);
        return 0;
    }
    request.loc = named->loc;
    request.hint = path_hint(fetcher->arena, named, request.name);

    struct setting *local = arena_copy(fetcher->arena, named, 1, sizeof *named);
    TRY(fetch_snapshot(fetcher, request, &local->text, &files, err));
    local->folder = ".";
    *setting = local;
    return 0;
}

static const struct setting *argument(struct arena *arena, const char *text, struct loc loc)
{
    const struct setting given = {.type = SETTING_TEXT, .text = text, .folder = ".", .loc = loc};

    return text ? arena_copy(arena, &given, 1, sizeof given) : NULL;
}

static int fetch_argument(struct fetcher *fetcher, enum need need, const char *key,
                          const struct setting *given, const char **path, struct error *err)
{
    const struct setting *local = given;

    TRY(fetch_setting(fetcher, need, key, &local, err));
    if (local != given)
        *path = local->text;
    return 0;
}

int fetch_path(struct fetcher *fetcher, enum need need, const char *key, const char **path,
               struct error *err)
{
    return fetch_argument(fetcher, need, key,
                          argument(fetcher->arena, *path, *key == '-' ? IN_FILE(key) : NOWHERE),
                          path, err);
}

/* An adapter knows a base from the hub by its snapshot's path, which tells the commit. */
static const char *id_of_lost_base(struct arena *arena, const char *path)
{
    struct hub_name name;
    struct error lost;
    name_list files;

    if (!snapshot_name(arena, path, &name) || weights_files(arena, path, &files, &lost) == 0)
        return "";
    return arena_printf(arena, HUB_SCHEME "%s", hub_name_text(arena, name));
}

/* Faults of these two show later, when the adapter is opened. */
static const char *id_of_peft_base(struct arena *arena, const char *folder)
{
    const char *beside = path_folder(arena, path_resolved(arena, folder));
    struct peft_config peft;
    struct hub_name name;
    struct error later;

    if (peft_config_read(arena, path_join(arena, folder, PEFT_CONFIG), &peft, &later) != 0 ||
        path_exists(path_join(arena, beside, peft.base)))
        return "";
    if (!looks_like_id(arena, ".", peft.base, &name))
        return id_of_lost_base(arena, peft.base);
    return *peft.revision ? arena_printf(arena, "%s@%s", name.repo, peft.revision) : peft.base;
}

/* manifest_read would read the attachments too. */
static const char *id_of_checkpoint_base(struct arena *arena, const char *path)
{
    struct error later;
    step_list steps;

    if (run_checkpoints(arena, path, &steps, &later) == 0 && steps.count > 0)
        path = checkpoint_path(arena, path, steps.at[0]);

    char *text;
    if (file_read_at_most(arena, path_join(arena, path, "manifest.json"), NOWHERE, MOST_TEXT_BYTES,
                          &text, NULL, &later) != 0)
        return "";

    json_t *manifest = json_loads(text, JSON_ALLOW_NUL, NULL);
    const char *id =
        id_of_lost_base(arena, json_member_text(json_object_get(manifest, "base"), "path"));
    json_decref(manifest);
    return id;
}

/* "" unless the path is an adapter's whose base must come from the hub. */
static const char *id_of_base(struct arena *arena, const char *path)
{
    return is_peft_folder(path) ? id_of_peft_base(arena, path) : id_of_checkpoint_base(arena, path);
}

/* Nodes may differ in what they have, so the first rank that wants a base speaks for all. */
static int fetch_base(struct fetcher *fetcher, enum need need, const char *id, const char *adapter,
                      const char **base, struct error *err)
{
    struct comm *comm = fetcher->comm;
    int first = (int)comm_min(comm, *id ? comm_rank(comm) : comm_size(comm), WHAT);
    char shared[PATH_MAX] = "";

    if (first == comm_size(comm))
        return 0;
    snprintf(shared, sizeof shared, "%s", id);
    comm_broadcast(comm, shared, sizeof shared, first, WHAT);
    id = arena_strdup(fetcher->arena, shared);
    if (fetch_argument(fetcher, need, "base", argument(fetcher->arena, id, NOWHERE), base, err) ==
        0)
        return 0;
    if (err->cause == ECANCELED)
        return -1;
    return FAIL(err, IN_FILE(adapter),
                "this is only an adapter, and needs its base, which --base PATH can also name: %s",
                err->message);
}

int fetch_weights(struct fetcher *fetcher, enum need need, const char **path, const char **base,
                  struct error *err)
{
    TRY(fetch_path(fetcher, need, "PATH", path, err));
    if (*base)
        return fetch_path(fetcher, need, "--base", base, err);
    return fetch_base(fetcher, need, id_of_base(fetcher->arena, *path), *path, base, err);
}

int fetch_start(struct fetcher *fetcher, enum need need, struct config *config, const char **base,
                struct error *err)
{
    const char *path;

    TRY(fetch_setting(fetcher, NEED_ADAPTER, "lora.load", &config->lora.load, err));
    TRY(fetch_path(fetcher, need, "--base", base, err));
    if (!config->model.load || (config->lora.load && *base))
        return 0;
    TRY(fetch_setting(fetcher, need, "model.load", &config->model.load, err));
    TRY(setting_path(fetcher->arena, config->model.load, &path, err));
    if (*base || config->lora.load || !*path)
        return 0;
    return fetch_base(fetcher, need, id_of_base(fetcher->arena, path), path, base, err);
}

/* The id that the run began with is left as it is, and so counts as a path that is gone. Another is
 * fetched, to be compared. If the run began with a path, this may be that path, whose folder has
 * been removed. */
static int fetch_if_changed(struct fetcher *fetcher, enum need need, const char *key,
                            const struct setting **setting, struct error *err)
{
    struct hub_name name;

    if (!is_id(fetcher, *setting, &name) || fetcher_keep_recorded(fetcher, key, name))
        return 0;
    if (fetcher_has_recorded(fetcher, key) || starts_with((*setting)->text, HUB_SCHEME))
        return fetch_setting(fetcher, need, key, setting, err);
    say(fetcher->comm, "note: %s, %s, is not read, as the run goes on from its checkpoint", key,
        (*setting)->text);
    return 0;
}

int fetch_for_checkpoint(struct fetcher *fetcher, enum need need, const struct manifest *saved,
                         struct config *config, const char **base, struct error *err)
{
    fetcher->recorded = saved->identity;
    TRY(fetch_if_changed(fetcher, NEED_ADAPTER, "lora.load", &config->lora.load, err));
    TRY(fetch_if_changed(fetcher, need, "model.load", &config->model.load, err));
    if (*base || !saved->adapter)
        return fetch_path(fetcher, need, "--base", base, err);

    const char *load = "";
    if (config->model.load)
        TRY(setting_path(fetcher->arena, config->model.load, &load, err));
    return fetch_base(
        fetcher, need,
        *load && is_hf_folder(load) ? "" : id_of_lost_base(fetcher->arena, saved->base.path),
        saved->folder, base, err);
}

static int fetch_matches(struct fetcher *fetcher, enum need need, const char *key,
                         const struct setting *named, name_list *paths, struct error *err)
{
    struct fetch_request request = {.need = need, .key = key, .loc = named->loc};
    const char *folder;
    name_list files;

    TRY(hub_parse_data(fetcher->arena, named->text, named->loc, &request.name, err));
    TRY(fetch_snapshot(fetcher, request, &folder, &files, err));
    EACH (file, files)
        PUSH(fetcher->arena, *paths, path_join(fetcher->arena, folder, file));
    return 0;
}

int fetch_files(struct fetcher *fetcher, const char *path, name_list *paths, struct error *err)
{
    if (starts_with(path, HUB_SCHEME))
        return fetch_matches(fetcher, NEED_DATA, "data", argument(fetcher->arena, path, NOWHERE),
                             paths, err);
    PUSH(fetcher->arena, *paths, path);
    return 0;
}

/* Tensors bring the model its shapes, so no plan can do without them. */
static int fetch_source(struct fetcher *fetcher, enum need need, struct config *config,
                        const char *key, struct setting *named, struct error *err)
{
    struct hub_name name;
    name_list paths = {0};

    TRY(hub_parse_data(fetcher->arena, named->text, named->loc, &name, err));
    named->folder = ".";
    if (fetch_matches(fetcher, need, key, named, &paths, err) != 0) {
        if (need == NEED_DATA || config->data.format == FORMAT_TENSORS ||
            format_by_ending(named->text) == FORMAT_TENSORS)
            return -1;
        PUSH(fetcher->arena, config->notices,
             arena_printf(fetcher->arena, "%s is not in the cache, and is not read for a plan",
                          named->text));
    }
    EACH (path, paths) {
        struct setting *file = NEW(fetcher->arena, struct setting);

        file->type = SETTING_TEXT;
        file->text = path;
        PUSH(fetcher->arena, named->items, file);
    }
    return 0;
}

/* Gives a copy of the tree. */
static int fetch_sources(struct fetcher *fetcher, enum need need, struct config *config,
                         const char *key, const struct setting *tree, struct setting **copy,
                         struct error *err)
{
    *copy = arena_copy(fetcher->arena, tree, 1, sizeof *tree);
    (*copy)->items = (setting_list){0};
    if (tree->type == SETTING_TEXT && starts_with(tree->text, HUB_SCHEME))
        return fetch_source(fetcher, need, config, key, *copy, err);
    EACH (item, tree->items) {
        struct setting *inner;

        TRY(fetch_sources(fetcher, need, config, key, item, &inner, err));
        PUSH(fetcher->arena, (*copy)->items, inner);
    }
    return 0;
}

int fetch_data(struct fetcher *fetcher, enum need need, struct config *config, struct error *err)
{
    struct setting *train = NULL, *valid = NULL;

    TRY(fetch_setting(fetcher, NEED_TOKENIZER, "data.tokenizer", &config->data.tokenizer, err));
    if (config->data.train)
        TRY(fetch_sources(fetcher, need, config, "data.train", config->data.train, &train, err));
    if (config->data.valid)
        TRY(fetch_sources(fetcher, need, config, "data.valid", config->data.valid, &valid, err));
    config->data.train = train;
    config->data.valid = valid;
    return 0;
}
