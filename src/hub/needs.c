/* needs.c: follows what weights/stored.c, tokenizer_open.c and source_list.c look for. */
#include "hub/needs.h"

#include <stdlib.h>

#include "os/file.h"
#include "os/glob.h"
#include "sources/token_file.h"
#include "sources/token_record.h"
#include "store/json_file.h"
#include "tokenizer/tokenizer_files.h"
#include "weights/hf_folder.h"
#include "weights/peft_folder.h"

#define MANIFEST "manifest.json"

static bool has(const struct choice *c, const char *file)
{
    return c->listed.count > 0 &&
           bsearch(&file, c->listed.at, (size_t)c->listed.count, sizeof file, compare_paths);
}

static bool add(struct choice *c, const char *file)
{
    if (has(c, file))
        PUSH(c->arena, c->chosen, arena_strdup(c->arena, file));
    return has(c, file);
}

static void add_matches(struct choice *c, const char *pattern)
{
    EACH (file, c->listed)
        if (glob_matches(pattern, file))
            add(c, file);
}

/* tokenizer.json holds all that vocab.json and merges.txt do. */
static void add_tokenizer(struct choice *c)
{
    bool is_whole = has(c, tokenizer_file_names[FILE_TOKENIZER]);

    for (enum tokenizer_file kind = 0; kind < TOKENIZER_FILES; kind++)
        if (!is_whole || (kind != FILE_VOCAB && kind != FILE_MERGES))
            add(c, tokenizer_file_names[kind]);
    add(c, "chat_template.json");
    add_matches(c, "additional_chat_templates/*.jinja");
}

/* The members of an object, or the names of a list's items. */
static int add_named(struct choice *c, const char *file, const char *key, struct error *err)
{
    const char *path = path_join(c->arena, c->folder, file), *lacked = NULL;
    name_list names = {0};
    struct document text;
    json_t *root;

    if (!path_exists(path))
        return 0;
    TRY(json_file_read(c->arena, path, &text, err));
    TRY(json_object_parse(path, text.text, &root, err));

    json_t *named = json_object_get(root, key);
    for (void *at = json_object_iter(named); at; at = json_object_iter_next(named, at))
        PUSH(c->arena, names, json_bytes(json_object_iter_value(at)).text);
    for (size_t i = 0; i < json_array_size(named); i++)
        PUSH(c->arena, names, json_member_text(json_array_get(named, i), "name"));
    EACH (name, names)
        if (!add(c, name))
            lacked = arena_strdup(c->arena, name);
    json_decref(root);
    return lacked
               ? FAIL(err, NOWHERE, "it lacks \"%.200s\", which its %s names; try another revision",
                      lacked, file)
               : 0;
}

static int refuse(const struct choice *c, const char *lacked, struct error *err)
{
    TRY(weights_refuse_foreign_names(c->listed, NOWHERE, err));
    return FAIL(err, NOWHERE, "it has no %s; name another repository or revision", lacked);
}

static int choose_adapter(struct choice *c, struct error *err)
{
    if (!add(c, PEFT_CONFIG) || !add(c, PEFT_WEIGHTS))
        return FAIL(err, NOWHERE,
                    "it has no " PEFT_CONFIG " with an " PEFT_WEIGHTS "; name a PEFT adapter");
    add_tokenizer(c);
    return 0;
}

static int choose_weights(struct choice *c, struct error *err)
{
    const char *path = path_join(c->arena, c->folder, HF_CONFIG);
    struct document config;
    struct hf_model model;

    if (!path_exists(path))
        return 0;
    if (!path_exists(path_join(c->arena, c->folder, has(c, HF_WEIGHTS) ? HF_WEIGHTS : HF_INDEX))) {
        TRY(json_file_read(c->arena, path, &config, err));
        TRY(hf_model_read(c->arena, path, config.text, &model, err));
    }
    add(c, HF_GENERATION);
    EACH (file, c->listed)
        if (is_processor_file(file))
            add(c, file);
    add(c, PEFT_CONFIG); /* for the warning that it is left out */
    add_tokenizer(c);
    if (add(c, HF_WEIGHTS))
        return 0;
    add(c, HF_INDEX);
    return add_named(c, HF_INDEX, "weight_map", err);
}

static int choose_model(struct choice *c, struct error *err)
{
    bool has_weights = has(c, HF_WEIGHTS) || has(c, HF_INDEX);

    if (!has_weights && has(c, PEFT_CONFIG))
        return choose_adapter(c, err);
    if (!has_weights && add(c, MANIFEST)) {
        TRY(add_named(c, MANIFEST, "files", err));
        return add_named(c, MANIFEST, "attachments", err);
    }
    if (!add(c, HF_CONFIG))
        return refuse(c, HF_CONFIG, err);
    if (c->need == NEED_CONFIG)
        return 0;
    return has_weights ? choose_weights(c, err) : refuse(c, HF_WEIGHTS " and no " HF_INDEX, err);
}

static int refuse_pattern(const struct choice *c, struct error *err)
{
    enum { MOST_SHOWN = 4 };
    name_list shown = {0};

    EACH (file, c->listed)
        if (shown.count < MOST_SHOWN && file[0] != '.' && !ends_with(file, ".md"))
            PUSH(c->arena, shown, arena_printf(c->arena, "%.100s", file));
    if (shown.count == 0)
        return FAIL(err, NOWHERE, "it has no files of data; name another repository or revision");
    return FAIL(err, NOWHERE,
                "none of its files matches; end the name in a glob, or in a file such as %s",
                join_choices(c->arena, shown));
}

/* Megatron's pair may be named by either file, or by what both start with. */
static int choose_data(struct choice *c, struct error *err)
{
    if (!add(c, c->pattern))
        add_matches(c, c->pattern);
    if (c->chosen.count == 0)
        add(c, megatron_path(c->arena, c->pattern, ".bin"));

    name_list matches = c->chosen;
    EACH (file, matches)
        if ((ends_with(file, ".bin") || ends_with(file, ".idx")) &&
            add(c, megatron_path(c->arena, file, ".bin"))) {
            add(c, megatron_path(c->arena, file, ".idx"));
            add(c, megatron_path(c->arena, file, RECORD_ENDING));
        }
    return c->chosen.count > 0 ? 0 : refuse_pattern(c, err);
}

static int choose(struct choice *c, struct error *err)
{
    switch (c->need) {
    case NEED_CONFIG:
    case NEED_MODEL:
        return choose_model(c, err);
    case NEED_ADAPTER:
        return choose_adapter(c, err);
    case NEED_TOKENIZER:
        add_tokenizer(c);
        if (has(c, tokenizer_file_names[FILE_TOKENIZER]) ||
            has(c, tokenizer_file_names[FILE_VOCAB]))
            return 0;
        return FAIL(err, NOWHERE,
                    "it has no tokenizer.json, and no vocab.json; name another repository");
    case NEED_DATA:
    case NEED_CACHED_DATA:
        break;
    }
    return choose_data(c, err);
}

/* Each once. */
static void sort_names(name_list *names)
{
    int kept = 0;

    if (names->count > 0)
        qsort(names->at, (size_t)names->count, sizeof *names->at, compare_paths);
    EACH (name, *names)
        if (kept == 0 || !same_text(name, names->at[kept - 1]))
            names->at[kept++] = name;
    names->count = kept;
}

int needs_choose(struct choice *choice, struct error *err)
{
    sort_names(&choice->listed);
    choice->chosen = (name_list){0};
    TRY(choose(choice, err));
    sort_names(&choice->chosen);
    return 0;
}
