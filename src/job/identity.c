/* identity.c: builds and compares tables of settings. Checkpoints store them, so the way a value
 * is written here must not change between releases. */
#include "job/identity.h"

#include <xxhash.h>

#include "base/name_table.h"
#include "config/expr.h"
#include "config/keys.h"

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

const char *identity_checksum_text(struct arena *arena, uint64_t checksum)
{
    return arena_printf(arena, "#%016" PRIx64, checksum);
}

text_table identity_of_model(const struct job *job)
{
    struct arena *arena = job->arena;
    text_table table = {0};
    struct scope scope = {.vars = job->model.vars,
                          .seq_len = job->dataset.spec.seq_len,
                          .data_vocab = job->dataset.spec.vocab};

    add(arena, &table, "model.layers",
        identity_checksum_text(arena, hash_layers(arena, job->model.layers)));
    for (int i = 0; job->model.vars && i < job->model.vars->items.count; i++) {
        const struct setting *var = job->model.vars->items.at[i];
        const char *name = arena_printf(arena, "model.vars.%s", var->name);
        struct error unused_var;
        double value;

        if (var->type == SETTING_GROUP || var->type == SETTING_LIST ||
            expr_needs_index(&scope, var))
            add(arena, &table, name, identity_checksum_text(arena, hash_layers(arena, var)));
        else if (expr_real(&scope, var, &value, &unused_var) == 0)
            add(arena, &table, name, arena_strdup(arena, format_real(value).text));
    }
    return table;
}

/* By contents, so that the files may move. */
const char *identity_of_sources(struct arena *arena, source_list sources)
{
    uint64_t total = 0;

    EACH (source, sources) {
        uint64_t parts[] = {source.fingerprint, (uint64_t)source.files.at[0].units.end, 0};

        memcpy(&parts[2], &source.weight, sizeof source.weight);
        total = XXH3_64bits_withSeed(parts, sizeof parts, total);
    }
    return sources.count ? identity_checksum_text(arena, total) : "none";
}

/* Weights count by their effect, so 3 and 1 are 0.75 and 0.25. Without `shares` they have none. */
static void add_sources(struct arena *arena, const char *key, source_list sources,
                        share_list shares, text_table before, text_table *table)
{
    const char *old = table_find(before, key);
    source_list by_effect = {0};

    if (old && same_text(old, identity_of_sources(arena, sources))) {
        add(arena, table, key, old);
        return;
    }
    EACH (source, sources) {
        source.weight = source_index < shares.count ? shares.at[source_index] : shares.count == 0;
        PUSH(arena, by_effect, source);
    }
    add(arena, table, key, identity_of_sources(arena, by_effect));
}

text_table identity_of(const struct job *job, const char *load, const char *lora_load,
                       text_table before)
{
    struct arena *arena = job->arena;
    const char *tokenizer = tokenizer_identity(arena, &job->dataset.tokenizer);
    const struct dataset *data = &job->dataset;
    text_table identity = identity_of_model(job);

    for (const struct key *key = config_keys; key < config_keys + config_key_count; key++)
        if (key->shapes_results)
            add(arena, &identity, key->path, key_format(arena, key, job->config));
    add(arena, &identity, "model.load", load);
    add(arena, &identity, "lora.load", lora_load);
    add(arena, &identity, "data.tokenizer", *tokenizer ? tokenizer : "none");
    add_sources(arena, "data.train", data->train, data->shares, before, &identity);
    add_sources(arena, "data.valid", data->holds_out ? (source_list){0} : data->valid,
                (share_list){0}, before, &identity);
    EACH (commit, job->commits)
        PUSH(arena, identity, commit);
    return identity;
}

static const char *value_in_older_runs(const char *name)
{
    const struct key *key = key_find(name);

    return key ? key->in_older_runs : NULL;
}

/* Any other name that only one side has comes from another release, or with a change to
 * model.layers. */
const char *identity_changes(struct arena *arena, text_table before, text_table now)
{
    struct name_table names = {0};
    name_list changes = {0};

    EACH (entry, before)
        name_table_set(arena, &names, entry.name, entry_index);
    EACH (entry, now) {
        int found = name_table_find(&names, entry.name);
        const char *old =
            found == NOT_FOUND ? value_in_older_runs(entry.name) : before.at[found].text;

        if (!old || same_text(old, entry.text))
            continue;

        const char *how = old[0] == '#' || entry.text[0] == '#'
                              ? "other contents"
                              : arena_printf(arena, "%s to %s", old, entry.text);
        PUSH(arena, changes, arena_printf(arena, "%s (%s)", entry.name, how));
    }
    return changes.count ? join_texts(arena, changes, ", ") : NULL;
}
