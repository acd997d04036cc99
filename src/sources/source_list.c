/* source_list.c: paths, globs and weighted mixes, to lists of files with formats. */
#include <stdlib.h>
#include <unistd.h>

#include "os/file.h"
#include "os/glob.h"
#include "sources/source.h"
#include "sources/token_record.h"

/* The path does not exist. Megatron's preprocess_data.py lengthens the prefix that it is given. */
static int refuse_missing(struct arena *arena, const struct data_file *file, struct error *err)
{
    const char *path = file->path;

    if (path_exists(arena_printf(arena, "%s.bin", path)))
        return FAIL(err, file->named_at,
                    "%s.bin has no .idx beside it; copy that too, or name the .bin itself if it is "
                    "not Megatron's",
                    path);
    if (path_exists(arena_printf(arena, "%s_text_document.idx", path)))
        return FAIL(err, file->named_at, "%s does not exist; did you mean %s_text_document?", path,
                    path);
    if (!ends_with(path, ".bin") && !path_exists(path)) /* asked again, for errno */
        return FAIL_ERRNO(
            err, file->named_at,
            "cannot read %s: %s; name a file, or files on the hub as hf://datasets/ORG/NAME/GLOB",
            path, strerror(errno));
    return 0;
}

static int format_by_contents(struct arena *arena, struct data_file *file, struct error *err)
{
    int64_t size;
    int fd;

    if (strpbrk(file->path, "*?") && !path_exists(file->path))
        return FAIL(err, file->named_at, "no file matches %s", file->path);
    if (!path_exists(file->path))
        TRY(refuse_missing(arena, file, err));
    TRY(file_open(file->path, file->named_at, &fd, &size, err));
    file->format = llmc_has_magic(fd) ? FORMAT_LLMC : FORMAT_AUTO;
    close(fd);
    if (file->format != FORMAT_AUTO)
        return 0;
    if (!*compression_ending(file->path))
        TRY(format_refuse_known(file->path, false, err));
    return FAIL(err, file->named_at,
                "%s has no llm.c header, no .idx beside it, and no ending that tells its format; "
                "set data.format to text, json, csv, u16, u32 or tensors",
                file->path);
}

/* Bare ids have no header to check, so any file would pass for them. */
static int check_bare(const struct data_file *file, struct error *err)
{
    if (format_is_text(format_by_ending(file->path)))
        return FAIL(err, file->named_at,
                    "%s is named as text, and data.format would read its bytes as ids; leave "
                    "data.format out, and end the names of files of ids in .u16 or .u32",
                    file->path);
    return format_refuse_known(file->path, true, err);
}

static int choose_format(struct arena *arena, struct data_file *file, struct error *err)
{
    bool has_index = path_exists(megatron_path(arena, file->path, ".idx"));

    if (!has_index)
        TRY(format_refuse_folder(arena, file->path, file->named_at, err));
    if (file->format == FORMAT_AUTO)
        file->format = format_by_ending(file->path);
    if (file->format == FORMAT_AUTO && has_index)
        file->format = FORMAT_MEGATRON;
    if (file->format == FORMAT_AUTO)
        TRY(format_by_contents(arena, file, err));
    if (file->format == FORMAT_U16 || file->format == FORMAT_U32)
        TRY(check_bare(file, err));
    if (file->format == FORMAT_MEGATRON)
        file->path = megatron_path(arena, file->path, ".bin");
    return 0;
}

/* Whether it only goes with a .bin that the glob has matched too. */
static bool is_companion(struct arena *arena, const char *path, name_list sorted)
{
    if (!ends_with(path, ".idx") && !ends_with(path, RECORD_ENDING))
        return false;

    const char *bin = arena_printf(arena, "%.*s.bin", (int)(strrchr(path, '.') - path), path);
    return bsearch(&bin, sorted.at, (size_t)sorted.count, sizeof bin, compare_paths) != NULL;
}

/* The name of the folder that a pattern starts from is no part of it, even if that is the home. */
static int glob_setting(struct arena *arena, const struct setting *setting, name_list *matches,
                        struct error *err)
{
    const char *pattern, *folder = setting_start(arena, setting, &pattern);

    return glob_paths(arena, folder, pattern, matches, err);
}

static int expand(struct arena *arena, const struct setting *setting, name_list *paths,
                  struct error *err)
{
    name_list matches = {0};
    const char *path;

    TRY(setting_path(arena, setting, &path, err));
    EACH (file, setting->items) /* of a path on the hub; see hub/inputs.h */
        PUSH(arena, matches, file->text);
    if (matches.count == 0 && strpbrk(setting->text, "*?[") && !path_exists(path))
        TRY(glob_setting(arena, setting, &matches, err));
    EACH (match, matches)
        if (!is_companion(arena, match, matches))
            PUSH(arena, *paths, match);
    if (matches.count == 0) /* it stands for itself, as planning needs only its format */
        PUSH(arena, *paths, path);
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
            struct data_file file = {.path = path, .named_at = item->loc, .format = format};

            TRY(choose_format(arena, &file, err));
            PUSH(arena, source.files, file);
        }
    }
    PUSH(arena, *sources, source);
    return 0;
}

/* As Megatron's --data-path has it: 0.7 web 0.3 code, in a list or in one string. */
static bool is_blend(struct arena *arena, setting_list items)
{
    struct error unused;
    const char *path;
    char letter;

    if (items.count != 1)
        return items.count > 1 && items.at[0]->type <= SETTING_REAL;
    return setting_path(arena, items.at[0], &path, &unused) == 0 &&
           sscanf(items.at[0]->text, "%*[0-9.]%*[ ]%*s %*[0-9.]%*[ ]%c", &letter) == 1 &&
           !path_exists(path);
}

static int check_paths(struct arena *arena, const struct setting *setting, struct error *err)
{
    setting_list items = setting_items(arena, setting);
    const char *path;

    if (is_blend(arena, items))
        return FAIL(err, setting->loc,
                    "%s has weights among its paths; write a blend as ({ path = \"web\"; weight = "
                    "0.7; }, { path = \"code\"; weight = 0.3; })",
                    setting->name);
    EACH (item, items)
        TRY(setting_text(item, &path, err));
    return 0;
}

static bool is_mix(setting_list items)
{
    return items.count > 0 && items.at[0]->type == SETTING_GROUP;
}

static int read_part(const struct setting *part, const struct setting **path, double *weight,
                     struct error *err)
{
    const struct setting *given_weight = setting_find(part, "weight");

    *path = setting_find(part, "path");
    *weight = 1;
    TRY(setting_check_keys(part, "path weight", err));
    if (given_weight)
        TRY(setting_real(given_weight, weight, err));
    if (!*path || *weight < 0 || *weight > 1e18)
        return FAIL(err, part->loc, "each part of a mix needs a path, and a weight from 0 to 1e18");
    return 0;
}

int sources_check_form(struct arena *arena, const struct setting *setting, struct error *err)
{
    setting_list items = setting_items(arena, setting);
    const struct setting *path;
    double weight;

    if (!is_mix(items))
        return check_paths(arena, setting, err);
    EACH (item, items) {
        TRY(read_part(item, &path, &weight, err));
        TRY(check_paths(arena, path, err));
    }
    return 0;
}

int sources_list(struct arena *arena, const struct setting *setting, enum data_format format,
                 source_list *sources, struct error *err)
{
    setting_list items = setting_items(arena, setting);
    const struct setting *path;
    double weight;

    if (!is_mix(items))
        return add_source(arena, setting, format, 1, sources, err);
    EACH (item, items) {
        TRY(read_part(item, &path, &weight, err));
        TRY(add_source(arena, path, format, weight, sources, err));
    }
    return 0;
}

source_list sources_named(struct arena *arena, const struct setting *train)
{
    setting_list parts = setting_items(arena, train);
    source_list sources = {0};

    if (!is_mix(parts))
        parts.count = MIN(parts.count, 1); /* the paths of one source */
    EACH (part, parts) {
        const struct setting *weight = setting_find(part, "weight");
        setting_list paths =
            setting_items(arena, part->type == SETTING_GROUP ? setting_find(part, "path") : part);

        PUSH(arena, sources,
             (struct source){.name = paths.count && paths.at[0]->text ? paths.at[0]->text : "",
                             .weight = weight ? weight->real : 1});
    }
    return sources;
}
