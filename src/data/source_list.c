/* source_list.c: paths, globs and weighted mixes, to lists of files with formats. */
#include <glob.h>
#include <strings.h>

#include "base/file.h"
#include "data/source.h"

static int choose_format(struct data_file *file, struct error *err)
{
    static const struct {
        const char *ending;
        enum data_format format;
    } endings[] = {{".txt", FORMAT_TEXT}, {".text", FORMAT_TEXT}, {".md", FORMAT_TEXT},
                   {".u16", FORMAT_U16},  {".u32", FORMAT_U32},   {".safetensors", FORMAT_TENSORS}};
    const char *ending = strrchr(file->path, '.');

    for (int i = 0; file->format == FORMAT_AUTO && i < COUNT(endings); i++)
        if (ending && strcasecmp(ending, endings[i].ending) == 0)
            file->format = endings[i].format;
    if (file->format != FORMAT_AUTO)
        return 0;
    if (ends_with(file->path, ".jsonl"))
        return FAIL(err, file->named_at, "%s: JSONL is not available in this version; use text",
                    file->path);
    return FAIL(
        err, file->named_at,
        "the name of %s does not tell its format; set data.format to text, u16, u32 or tensors",
        file->path);
}

static const char *escape_glob(struct arena *arena, const char *text)
{
    char *escaped = arena_alloc(arena, 2 * (int64_t)strlen(text) + 1, 1), *out = escaped;

    for (; *text; *out++ = *text++)
        if (strchr("*?[\\", *text))
            *out++ = '\\';
    return escaped;
}

/* The program never leaves the C locale, so glob sorts by bytes. */
static int expand(struct arena *arena, const struct setting *setting, name_list *paths,
                  struct error *err)
{
    const char *path;
    glob_t found;

    TRY(setting_path(arena, setting, &path, err));
    /* A glob without a match stands for itself: planning needs only its format. */
    if (!strpbrk(setting->text, "*?[") || path_exists(path) ||
        glob(path_join(arena, escape_glob(arena, setting->folder), setting->text), 0, NULL,
             &found)) {
        PUSH(arena, *paths, path);
        return 0;
    }
    for (size_t i = 0; i < found.gl_pathc; i++)
        PUSH(arena, *paths, arena_strdup(arena, found.gl_pathv[i]));
    globfree(&found);
    return 0;
}

static int add_source(struct arena *arena, const struct setting *setting, enum data_format format,
                      double weight, source_list *sources, struct error *err)
{
    setting_list items = setting_items(arena, setting);
    struct source source = {.weight = weight};

    if (items.count == 0)
        return FAIL(err, setting->loc, "%s is an empty list; name a file", setting->name);
    EACH (item, items) {
        name_list paths = {0};

        TRY(expand(arena, item, &paths, err));
        EACH (path, paths) {
            struct data_file file = {path, item->loc, format};

            TRY(choose_format(&file, err));
            PUSH(arena, source.files, file);
        }
    }
    PUSH(arena, *sources, source);
    return 0;
}

int sources_list(struct arena *arena, const struct setting *setting, enum data_format format,
                 source_list *sources, struct error *err)
{
    setting_list items = setting_items(arena, setting);

    if (items.count == 0 || items.at[0]->type != SETTING_GROUP)
        return add_source(arena, setting, format, 1, sources, err);
    EACH (item, items) {
        const struct setting *path = setting_find(item, "path");
        const struct setting *given_weight = setting_find(item, "weight");
        double weight = 1;

        TRY(setting_check_keys(item, "path weight", err));
        if (given_weight)
            TRY(setting_real(given_weight, &weight, err));
        if (!path || weight <= 0 || weight > 1e18)
            return FAIL(err, item->loc, "each part of a mix needs a path, and a weight above 0");
        TRY(add_source(arena, path, format, weight, sources, err));
    }
    return 0;
}
