/* glob.c: a walk with fnmatch, as glob(3) has no **. */
#include "os/glob.h"

#include <fnmatch.h>
#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "os/file.h"

struct walk {
    struct arena *arena;
    name_list parts; /* of the pattern, between slashes */
    void *visits;    /* a tree for tsearch */
    name_list found;
    struct error *err;
};

struct visit {
    uint64_t device, inode, part;
};

static int compare_visits(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct visit));
}

/* So a loop of links ends, and several ** do not multiply the work. */
static bool is_first_visit(struct walk *w, const struct stat *status, int part)
{
    struct visit *visit = NEW(w->arena, struct visit);

    *visit = (struct visit){.device = status->st_dev, .inode = status->st_ino, .part = part};

    struct visit **kept = tsearch(visit, &w->visits, compare_visits);
    return !kept || *kept == visit;
}

static int match(struct walk *w, const char *path, int index)
{
    struct stat status;
    name_list names;

    if (index == w->parts.count) {
        if (lstat(path, &status) == 0)
            PUSH(w->arena, w->found, path);
        return 0;
    }

    const char *part = w->parts.at[index];
    bool descends = same_text(part, "**");
    if (!strpbrk(part, "*?[\\"))
        return match(w, path_join(w->arena, path, part), index + 1);
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode) ||
        (descends && !is_first_visit(w, &status, index)))
        return 0;
    if (descends)
        TRY(match(w, path, index + 1));
    TRY(folder_read(w->arena, path, &names, w->err));
    EACH (name, names)
        if (fnmatch(part, name, FNM_PERIOD) == 0 && !same_text(name, "lost+found"))
            TRY(match(w, path_join(w->arena, path, name), index + !descends));
    return 0;
}

/* "**.txt" becomes "**" and "*.txt", and a last "**" is followed by "*". True if there is any. */
static bool split_pattern(struct walk *w, const char *pattern)
{
    char *rest = arena_strdup(w->arena, pattern);
    bool descends = false;

    for (const char *part; (part = strsep(&rest, "/"));) {
        if (starts_with(part, "**")) {
            PUSH(w->arena, w->parts, "**");
            descends = true;
            part += part[2] || !rest ? 1 : 2;
        }
        if (*part)
            PUSH(w->arena, w->parts, part);
    }
    return descends;
}

/* A link to nothing is kept, for its reader to complain of. */
static name_list distinct_files(struct walk *w)
{
    name_list files = {0};
    struct stat status;

    EACH (path, w->found)
        if (stat(path, &status) != 0 ||
            (!S_ISDIR(status.st_mode) && is_first_visit(w, &status, w->parts.count)))
            PUSH(w->arena, files, path);
    return files;
}

static void leave_to_arena(void *visit)
{
    (void)visit;
}

int glob_paths(struct arena *arena, const char *folder, const char *pattern, name_list *paths,
               struct error *err)
{
    struct walk w = {.arena = arena, .err = err};
    bool descends = split_pattern(&w, pattern);
    int status = match(&w, pattern[0] == '/' ? "/" : folder, 0);

    if (w.found.count > 0)
        qsort(w.found.at, (size_t)w.found.count, sizeof *w.found.at, compare_paths);
    *paths = descends ? distinct_files(&w) : w.found;
    tdestroy(w.visits, leave_to_arena);
    return status;
}

static bool matches_from(struct walk *w, const char *path, int index)
{
    const char *slash = strchrnul(path, '/');

    if (index == w->parts.count)
        return false;

    bool descends = same_text(w->parts.at[index], "**");
    if (descends && matches_from(w, path, index + 1))
        return true;
    if (fnmatch(w->parts.at[index], arena_strndup(w->arena, path, (size_t)(slash - path)),
                FNM_PERIOD) != 0)
        return false;
    return *slash ? matches_from(w, slash + 1, index + !descends)
                  : !descends && index == w->parts.count - 1;
}

bool glob_matches(const char *pattern, const char *path)
{
    struct arena arena = {0};
    struct walk w = {.arena = &arena};

    split_pattern(&w, pattern);

    bool matches = matches_from(&w, path, 0);
    arena_free(&arena);
    return matches;
}
