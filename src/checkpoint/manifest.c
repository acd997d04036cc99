/* manifest.c: writes and reads a manifest and its attachments. */
#include "checkpoint/manifest.h"

#include <stdlib.h>
#include <xxhash.h>

#include "checkpoint/manifest_json.h"
#include "os/file.h"
#include "store/json_file.h"

enum { LARGEST_MANIFEST = 64 * MIB };

/* Over the compact, sorted text of all but the checksum itself. */
static uint64_t checksum_of(const json_t *root)
{
    char *text = json_dumps(root, JSON_COMPACT | JSON_SORT_KEYS);
    uint64_t checksum = XXH3_64bits(text, strlen(text));

    free(text);
    return checksum;
}

static json_t *sealed_json(struct arena *arena, const struct manifest *manifest)
{
    file_list attached = {0};

    EACH (file, manifest->attachments)
        PUSH(arena, attached,
             (struct listed_file){
                 .name = file.name,
                 .digest = {.bytes = file.bytes,
                            .checksum = XXH3_64bits(file.data, (size_t)file.bytes)}});

    json_t *root = manifest_to_json(manifest, attached);
    if (root)
        json_object_set_new(root, "checksum", json_sprintf("%016" PRIx64, checksum_of(root)));
    return root;
}

static int write_files(struct arena *arena, const char *folder, attachment_list attachments,
                       const char *text, struct error *err)
{
    int64_t bytes = (int64_t)strlen(text);

    if (bytes > LARGEST_MANIFEST)
        return FAIL(err, IN_FILE(folder), "the manifest would have %s, and the limit is %s",
                    format_bytes(bytes).text, format_bytes(LARGEST_MANIFEST).text);
    EACH (file, attachments)
        TRY(file_replace(path_join(arena, folder, file.name), file.data, file.bytes, err));
    return file_replace(path_join(arena, folder, "manifest.json"), text, bytes, err);
}

int manifest_write(const char *folder, const struct manifest *manifest, struct error *err)
{
    struct arena arena = {0};
    json_t *root = sealed_json(&arena, manifest);
    char *text = json_dumps(root, JSON_INDENT(1));
    int status = text ? write_files(&arena, folder, manifest->attachments, text, err)
                      : FAIL(err, IN_FILE(folder),
                             "a name in the model is not UTF-8, so it cannot be saved");

    free(text);
    json_decref(root);
    arena_free(&arena);
    return status;
}

static bool checksum_holds(json_t *root)
{
    const char *stated = json_string_value(json_object_get(root, "checksum"));
    uint64_t checksum = stated ? strtoull(stated, NULL, 16) : 0;

    return json_object_del(root, "checksum") == 0 && checksum == checksum_of(root);
}

/* A file is never read for longer than the manifest says. */
static int read_attachments(struct arena *arena, file_list listed, struct manifest *m,
                            struct error *err)
{
    EACH (file, listed) {
        const char *path = path_join(arena, m->folder, file.name);
        struct file_digest found = {.bytes = path_stamp(path).bytes};
        char *data;

        if (found.bytes > file.digest.bytes)
            return digest_compare(path, found, file.digest, err);
        TRY(file_read_at_most(arena, path, NOWHERE, file.digest.bytes, &data, &found.bytes, err));
        found.checksum = XXH3_64bits(data, (size_t)found.bytes);
        TRY(digest_compare(path, found, file.digest, err));
        PUSH(arena, m->attachments,
             (struct attachment){.name = file.name, .data = data, .bytes = found.bytes});
    }
    return 0;
}

int manifest_read(struct arena *arena, const char *folder, struct manifest *manifest, bool *too_new,
                  struct error *err)
{
    const char *path = path_join(arena, folder, "manifest.json");
    int64_t size;
    char *text;
    file_list attached = {0};
    int status;

    *manifest = (struct manifest){.folder = folder};
    *too_new = false;
    TRY(file_read_at_most(arena, path, NOWHERE, LARGEST_MANIFEST, &text, &size, err));
    TRY(json_check_size((struct document){.name = path, .text = text, .size = size}, err));

    json_t *root = json_loadb(text, (size_t)size, JSON_ALLOW_NUL, NULL);
    json_int_t format = json_integer_value(json_object_get(root, "format"));
    bool sound = checksum_holds(root);
    *too_new = sound && format > CHECKPOINT_FORMAT;
    manifest->format = (int)format;
    if (*too_new)
        status = FAIL(err, IN_FILE(path),
                      "the checkpoint has format %lld, and this release reads up to %d; use a "
                      "newer apt-train",
                      (long long)format, CHECKPOINT_FORMAT);
    else if (!sound || format < 1)
        status = FAIL(err, IN_FILE(path), "the manifest is damaged");
    else
        status = manifest_from_json(arena, root, path, manifest, &attached, err);
    json_decref(root);
    return status == 0 ? read_attachments(arena, attached, manifest, err) : status;
}

uint64_t files_checksum(const struct manifest *manifest)
{
    uint64_t checksum = 0;

    EACH (file, manifest->files)
        checksum = XXH3_64bits_withSeed(&file.digest, sizeof file.digest, checksum);
    return checksum;
}

const char *table_find(text_table table, const char *name)
{
    EACH (entry, table)
        if (same_text(entry.name, name))
            return entry.text;
    return NULL;
}

const struct attachment *attachment_find(attachment_list attachments, const char *name)
{
    for (int i = 0; i < attachments.count; i++)
        if (same_text(attachments.at[i].name, name))
            return &attachments.at[i];
    return NULL;
}
