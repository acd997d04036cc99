/* manifest_json.c: every member of a manifest, with its limit. A new one is a member of struct
 * manifest and an optional row here, for which zero must mean what older checkpoints meant. */
#include "checkpoint/manifest_json.h"

#include "base/name_table.h"
#include "text/json_text.h"

enum { MOST_ENTRIES = 1 << 20, MOST_ATTACHMENTS = 256 };
static const int64_t MOST_ATTACHED_BYTES = 2 * GIB;

static const struct member file_members[] = {
    {MEMBER("name", TEXT, offsetof(struct listed_file, name))},
    {MEMBER("bytes", COUNT, offsetof(struct listed_file, digest.bytes)), .most = 8192 * GIB},
    {MEMBER("xxh3", CHECKSUM, offsetof(struct listed_file, digest.checksum))},
};
static const struct schema file_schema = SCHEMA(struct listed_file, file_members);

static const struct member amendment_members[] = {
    {MEMBER("after_step", COUNT, offsetof(struct amendment, after_step)), .most = INT32_MAX},
    {MEMBER("changes", TEXT, offsetof(struct amendment, changes))},
};
static const struct schema amendment_schema = SCHEMA(struct amendment, amendment_members);

static const struct member setting_value[] = {
    {MEMBER("a setting", TEXT, offsetof(struct named_text, text))},
};
static const struct schema setting_schema = SCHEMA(struct named_text, setting_value);

static const struct member update_value[] = {
    {MEMBER("a count of updates", COUNT, offsetof(struct update_count, updates)),
     .most = INT32_MAX},
};
static const struct schema update_schema = SCHEMA(struct update_count, update_value);

static const struct member checksum_value[] = {
    {MEMBER("a tensor's checksum", CHECKSUM, offsetof(struct named_checksum, checksum))},
};
static const struct schema checksum_schema = SCHEMA(struct named_checksum, checksum_value);

#define AT(m) offsetof(struct manifest, m)
static const struct member manifest_members[] = {
    {MEMBER("step", COUNT, AT(progress.step)), .most = INT32_MAX},
    {MEMBER("samples", COUNT, AT(progress.samples)), .most = MOST_SAMPLES},
    {MEMBER("clean_steps", COUNT, AT(progress.clean_steps)), .most = INT32_MAX},
    {MEMBER("best_step", COUNT, AT(progress.best_step)), .most = INT32_MAX},
    {MEMBER("best_samples", COUNT, AT(progress.best_samples)), .most = MOST_SAMPLES},
    {MEMBER("seq_len", COUNT, AT(seq_len)), .most = 1 << 24},
    {MEMBER("loss_scale", REAL, AT(progress.loss_scale))},
    {MEMBER("best_loss", REAL, AT(progress.best_loss))},
    {MEMBER("settings", MAP, AT(identity)), .most = MOST_ENTRIES, .items = &setting_schema},
    {MEMBER("model", TEXT, AT(model))},
    {MEMBER("tokenizer", TEXT, AT(tokenizer))},
    {MEMBER("updates", MAP, AT(counts)), .most = MOST_ENTRIES, .items = &update_schema},
    {MEMBER("files", LIST, AT(files)), .most = MOST_ENTRIES, .items = &file_schema},

    /* Since format 2. */
    {MEMBER("validation_due", COUNT, AT(progress.validation_due)), .most = 1, .optional = true},
    {MEMBER("amendments", LIST, AT(amendments)), .most = MOST_ENTRIES, .optional = true,
     .items = &amendment_schema},

    /* Since format 3, as is mix_schema. */
    {MEMBER("steps", COUNT, AT(steps)), .most = INT32_MAX, .optional = true},
    {MEMBER("tokens", COUNT, AT(progress.tokens)), .most = MOST_SPENT_TOKENS, .optional = true},
    {MEMBER("has_start_loss", BOOL, AT(progress.has_start_loss)), .optional = true},
    {MEMBER("start_loss", REAL, AT(progress.start_loss)), .optional = true},
    {MEMBER("lowest_step", COUNT, AT(progress.lowest_step)), .most = INT32_MAX, .optional = true},
    {MEMBER("lowest_loss", REAL, AT(progress.lowest_loss)), .optional = true},
    {MEMBER("stale_validations", COUNT, AT(progress.stale_validations)), .most = INT32_MAX,
     .optional = true},
    {MEMBER("scored_on", CHECKSUM, AT(progress.scored_on)), .optional = true},
    {MEMBER("storage", MAP, AT(storage)), .most = MOST_ENTRIES, .optional = true,
     .items = &setting_schema},
    {MEMBER("load_path", CHECKSUM, AT(origin.path)), .optional = true},
    {MEMBER("load_weights", CHECKSUM, AT(origin.weights)), .optional = true},
    {MEMBER("weights_checksum", CHECKSUM, AT(checksums.weights)), .optional = true},
    {MEMBER("state_checksum", CHECKSUM, AT(checksums.state)), .optional = true},
    {MEMBER("tensor_checksums", MAP, AT(checksums.tensors)), .most = MOST_ENTRIES, .optional = true,
     .items = &checksum_schema},
};
static const struct schema manifest_schema = SCHEMA(struct manifest, manifest_members);

/* Only a branch has these. */
static const struct member parent_members[] = {
    {MEMBER("parent", TEXT, AT(parent.path)), .optional = true},
    {MEMBER("parent_step", COUNT, AT(parent.step)), .most = INT32_MAX, .optional = true},
    {MEMBER("parent_weights", CHECKSUM, AT(parent.weights)), .optional = true},
};
static const struct schema parent_schema = SCHEMA(struct manifest, parent_members);

static const struct member attached_members[] = {
    {MEMBER("attachments", LIST, 0), .most = MOST_ATTACHMENTS, .optional = true,
     .items = &file_schema},
};
static const struct schema attached_schema = SCHEMA(file_list, attached_members);

json_t *amendments_json(amendment_list amendments)
{
    json_t *list = json_array();

    EACH (amendment, amendments)
        json_array_append_new(list, json_pack("{s:I, s:o}", "after_step",
                                              (json_int_t)amendment.after_step, "changes",
                                              json_legible(amendment.changes)));
    return list;
}

/* The alphabet is UTF-8, and may hold a NUL of its own. */
json_t *manifest_to_json(const struct manifest *m, file_list attached)
{
    json_t *root = json_pack("{s:i}", "format", CHECKPOINT_FORMAT);
    json_t *parts[] = {
        schema_write(&manifest_schema, m),
        json_pack("{s:s%}", "alphabet", m->alphabet, (size_t)m->alphabet_bytes),
        schema_write(&attached_schema, &attached),
        schema_write(&mix_schema, &m->mix),
        piece_index_to_json(&m->index),
        m->parent.path ? schema_write(&parent_schema, m) : json_object(),
        m->adapter ? adapter_record_to_json(m->adapter, &m->base) : json_object(),
    };
    bool is_whole = true;

    for (int i = 0; i < COUNT(parts); i++) {
        is_whole &= json_object_update(root, parts[i]) == 0;
        json_decref(parts[i]);
    }
    if (is_whole)
        return root;
    json_decref(root);
    return NULL;
}

/* A name that came again and again would have its file read as often. */
static int check_names(struct arena *arena, file_list files, const char *path, struct error *err)
{
    struct name_table seen = {0};

    EACH (file, files) {
        if (strchr(file.name, '/') || strspn(file.name, ".") == strlen(file.name) ||
            name_table_find(&seen, file.name) != NOT_FOUND)
            return FAIL(err, IN_FILE(path),
                        "the file is damaged: \"%s\" is listed twice, or is no file's name",
                        file.name);
        name_table_set(arena, &seen, file.name, file_index);
    }
    return 0;
}

/* The most files, all of the largest size, would just overflow. */
static int64_t total_bytes(file_list files)
{
    int64_t bytes = 0;

    EACH (file, files)
        bytes += MIN(file.digest.bytes, INT64_MAX - bytes);
    return bytes;
}

static int check_numbers(const struct manifest *m, file_list attached, const char *path,
                         struct error *err)
{
    const struct progress *p = &m->progress;
    int64_t bytes = total_bytes(attached);

    if (bytes > MOST_ATTACHED_BYTES)
        return FAIL(err, IN_FILE(path),
                    "the file is damaged: it attaches %s of files, and the limit is %s",
                    format_bytes(bytes).text, format_bytes(MOST_ATTACHED_BYTES).text);
    if (p->best_step > p->step)
        return FAIL(err, IN_FILE(path), "the file is damaged: best_step comes after step");
    if (p->loss_scale != 0 && (p->loss_scale < 1 || p->loss_scale > 0x1p100))
        return FAIL(err, IN_FILE(path),
                    "the file is damaged: loss_scale is %g, and must be 0, or from 1 to 2^100",
                    p->loss_scale);
    EACH (rounded, m->storage)
        if (storage_named(rounded.text) == STORAGE_AUTO)
            return FAIL(err, IN_FILE(path), "the file is damaged: %s has an unknown storage",
                        rounded.name);
    if (!mix_is_sound(&m->mix, p->samples))
        return FAIL(err, IN_FILE(path), "the file is damaged: a source's place is impossible");
    return 0;
}

int manifest_from_json(struct arena *arena, const json_t *root, const char *path,
                       struct manifest *m, file_list *attached, struct error *err)
{
    const json_t *alphabet = json_object_get(root, "alphabet");

    if (!json_is_string(alphabet))
        return FAIL(err, IN_FILE(path), "the file is damaged: alphabet is missing or malformed");
    m->alphabet_bytes = (int64_t)json_string_length(alphabet);
    m->alphabet = arena_strndup(arena, json_string_value(alphabet), (size_t)m->alphabet_bytes);
    TRY(schema_read(arena, &manifest_schema, root, path, m, err));
    TRY(schema_read(arena, &parent_schema, root, path, m, err));
    TRY(schema_read(arena, &attached_schema, root, path, attached, err));
    TRY(schema_read(arena, &mix_schema, root, path, &m->mix, err));
    TRY(adapter_record_from_json(arena, root, path, &m->adapter, &m->base, err));
    TRY(piece_index_from_json(arena, root, path, m->files.count, total_bytes(m->files), &m->index,
                              err));
    TRY(check_names(arena, m->files, path, err));
    TRY(check_names(arena, *attached, path, err));
    return check_numbers(m, *attached, path, err);
}
