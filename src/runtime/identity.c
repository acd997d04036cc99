/* identity.c: builds and compares tables of settings. Checkpoints store them, so the way a value
 * is written here must not change between releases. */
#include "runtime/identity.h"

#include <xxhash.h>

#include "base/file.h"
#include "config/expr.h"
#include "config/keys.h"
#include "store/hf_folder.h"

/* Ignores the order of a group's keys, and the keys that only say where work is done. */
static uint64_t hash_layers(struct arena *arena, const struct setting *setting)
{
    uint64_t hash = 0;

    if (setting->type != SETTING_GROUP && setting->type != SETTING_LIST) {
        const char *text = setting_format(arena, setting);

        return XXH3_64bits(text, strlen(text));
    }
    EACH (item, setting->items) {
        uint64_t inner = hash_layers(arena, item);

        if (setting->type == SETTING_LIST)
            hash = XXH3_64bits_withSeed(&inner, sizeof inner, hash);
        else if (!same_text(item->name, "shard") && !same_text(item->name, "stage"))
            hash += XXH3_64bits_withSeed(item->name, strlen(item->name), inner);
    }
    return hash;
}

static void add(struct arena *arena, text_table *table, const char *name, const char *text)
{
    PUSH(arena, *table, (struct named_text){name, text});
}

static const char *checksum_text(struct arena *arena, uint64_t checksum)
{
    return arena_printf(arena, "#%016" PRIx64, checksum);
}

text_table identity_of_model(const struct job *job)
{
    struct arena *arena = job->arena;
    text_table table = {0};
    struct scope scope = {job->model.vars, job->dataset.spec.seq_len, job->dataset.spec.vocab};

    add(arena, &table, "model.layers", checksum_text(arena, hash_layers(arena, job->model.layers)));
    for (int i = 0; job->model.vars && i < job->model.vars->items.count; i++) {
        const struct setting *var = job->model.vars->items.at[i];
        const char *name = arena_printf(arena, "model.vars.%s", var->name);
        struct error unused_var;
        double value;

        if (var->type == SETTING_GROUP)
            add(arena, &table, name, checksum_text(arena, hash_layers(arena, var)));
        else if (expr_real(&scope, var, &value, &unused_var) == 0)
            add(arena, &table, name, arena_strdup(arena, format_real(value).text));
    }
    return table;
}

/* The files whose contents stand for the starting weights: none for a run folder, whose newest
 * checkpoint may change, and none if the weights are gone. */
static name_list start_files(struct arena *arena, const char *path)
{
    name_list files = {0}, names = is_hf_folder(path) ? folder_list(arena, path) : files;
    const char *manifest = path_join(arena, path, "manifest.json");

    EACH (name, names)
        if (ends_with(name, ".safetensors"))
            PUSH(arena, files, path_join(arena, path, name));
    if (path_exists(manifest))
        PUSH(arena, files, manifest);
    else if (path_exists(path) && !path_is_folder(path))
        PUSH(arena, files, path);
    return files;
}

static int add_start(const struct job *job, text_table before, text_table *table, struct error *err)
{
    struct arena *arena = job->arena;
    const char *path = "", *text = table_find(before, "model.load");
    uint64_t fingerprint = 0;

    if (job->config->model.load)
        TRY(setting_path(arena, job->config->model.load, &path, err));

    name_list files = *path ? start_files(arena, path) : (name_list){0};
    EACH (file, files)
        TRY(file_fingerprint(file, MAX(FINGERPRINT_BLOCKS / files.count, 16), &fingerprint, err));
    if (!*path)
        text = "none";
    else if (files.count)
        text = checksum_text(arena, fingerprint);
    else if (!text || same_text(text, "none") || (path_is_folder(path) && !is_hf_folder(path)))
        text = setting_format(arena, job->config->model.load);
    add(arena, table, "model.load", text);
    return 0;
}

/* By contents, so that the files may move. */
static int add_sources(struct arena *arena, const char *key, source_list sources, text_table *table,
                       struct error *err)
{
    uint64_t total = 0;

    EACH (source, sources) {
        uint64_t parts[] = {0, (uint64_t)source.files.at[0].units.end, 0};

        TRY(source_fingerprint(&source, &parts[0], err));
        memcpy(&parts[2], &source.weight, sizeof source.weight);
        total = XXH3_64bits_withSeed(parts, sizeof parts, total);
    }
    add(arena, table, key, sources.count ? checksum_text(arena, total) : "none");
    return 0;
}

int identity_of(const struct job *job, text_table before, text_table *identity, struct error *err)
{
    struct arena *arena = job->arena;
    const char *tokenizer = tokenizer_identity(arena, &job->dataset.tokenizer);

    *identity = identity_of_model(job);
    for (const struct key *key = config_keys; key < config_keys + config_key_count; key++)
        if (key->shapes_results)
            add(arena, identity, key->path, key_format(arena, key, job->config));
    TRY(add_start(job, before, identity, err));
    add(arena, identity, "data.tokenizer", *tokenizer ? tokenizer : "none");
    TRY(add_sources(arena, "data.train", job->dataset.train, identity, err));
    return add_sources(arena, "data.valid",
                       job->config->data.valid ? job->dataset.valid : (source_list){0}, identity,
                       err);
}

/* A name that only one side has comes from another release, or with a change to model.layers. */
const char *identity_changes(struct arena *arena, text_table before, text_table now)
{
    const char *changes = NULL;

    EACH (entry, now) {
        const char *old = table_find(before, entry.name);

        if (!old || same_text(old, entry.text))
            continue;

        const char *how = old[0] == '#' || entry.text[0] == '#'
                              ? "other contents"
                              : arena_printf(arena, "%s to %s", old, entry.text);
        changes = arena_printf(arena, "%s%s%s (%s)", changes ? changes : "", changes ? ", " : "",
                               entry.name, how);
    }
    return changes;
}
