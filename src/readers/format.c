/* format.c: the endings of files' names, and advice for what is no data file. */
#include "readers/format.h"

#include <ctype.h>
#include <strings.h>

#include "os/file.h"
#include "os/glob.h"
#include "os/signature.h"

static bool ends_in(const char *path, size_t length, const char *ending)
{
    return length >= strlen(ending) &&
           strncasecmp(path + length - strlen(ending), ending, strlen(ending)) == 0;
}

const char *compression_ending(const char *path)
{
    static const char *const endings[] = {".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2"};
    size_t length = strlen(path);

    for (int i = 0; i < COUNT(endings); i++)
        if (ends_in(path, length, endings[i]))
            return path + length - strlen(endings[i]);
    return path + length;
}

enum data_format format_by_ending(const char *path)
{
    static const struct {
        const char *ending;
        enum data_format format;
    } endings[] = {
        {".txt", FORMAT_TEXT},        {".text", FORMAT_TEXT},
        {".md", FORMAT_TEXT},         {".jsonl", FORMAT_JSONL},
        {".ndjson", FORMAT_JSONL},    {".json", FORMAT_JSON},
        {".parquet", FORMAT_PARQUET}, {".pq", FORMAT_PARQUET},
        {".csv", FORMAT_CSV},         {".tsv", FORMAT_TSV},
        {".u16", FORMAT_U16},         {".u32", FORMAT_U32},
        {".idx", FORMAT_MEGATRON},    {".safetensors", FORMAT_TENSORS},
    };
    size_t length = (size_t)(compression_ending(path) - path);

    for (int i = 0; i < COUNT(endings); i++)
        if (ends_in(path, length, endings[i].ending))
            return endings[i].format;
    return FORMAT_AUTO;
}

bool looks_like_json(struct document start)
{
    char marks[4] = "";

    for (int64_t at = 0, count = 0; at < start.size && count < COUNT(marks) - 1; at++)
        if (!isspace((uint8_t)start.text[at]))
            marks[count++] = start.text[at];
    return starts_with(marks, "{\"") || starts_with(marks, "[{\"");
}

/* Such as ".jsonl.gz", or NULL. A data set's README and its own JSON files come last. */
static const char *likely_ending(struct arena *arena, const char *folder)
{
    static const char *const patterns[] = {"*", "*/*"};
    const char *fallback = NULL;
    struct error unreadable;
    name_list paths;

    for (int i = 0; i < COUNT(patterns); i++) {
        glob_paths(arena, folder, patterns[i], &paths, &unreadable);
        EACH (path, paths) {
            enum data_format format = format_by_ending(path);
            const char *ending = memrchr(path, '.', (size_t)(compression_ending(path) - path));

            if (format == FORMAT_AUTO)
                continue;
            if (format != FORMAT_JSON && !ends_with(path, ".md"))
                return ending;
            fallback = format == FORMAT_JSON || !fallback ? ending : fallback;
        }
    }
    return fallback;
}

int format_refuse_folder(struct arena *arena, const char *path, struct loc named_at,
                         struct error *err)
{
    if (!path_is_folder(path))
        return 0;
    if (path_exists(path_join(arena, path, "dataset_dict.json")) ||
        (path_exists(path_join(arena, path, "dataset_info.json")) &&
         path_exists(path_join(arena, path, "state.json"))))
        return FAIL(err, named_at,
                    "%s is a folder of Arrow files, from save_to_disk(); open it with "
                    "load_from_disk(), and save a split with to_parquet() or to_json()",
                    path);

    const char *ending = likely_ending(arena, path);
    if (!ending)
        return FAIL(err, named_at, "%s is a folder; name its files of text, rows or tokens", path);
    return FAIL(err, named_at, "%s is a folder; name its files, as with %s%s", path,
                path_join(arena, path, "**/*"), ending);
}

int format_refuse_known(const char *path, bool may_be_ids, struct error *err)
{
    const struct signature *signature = signature_of_file(path);

    if (signature && !(signature->is_short && may_be_ids))
        return FAIL(err, IN_FILE(path), "this is %s; %s", signature->name, signature->advice);
    return 0;
}
