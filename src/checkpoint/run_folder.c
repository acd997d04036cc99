/* run_folder.c: listing and pruning a run folder. */
#include "checkpoint/run_folder.h"

#include <stdlib.h>
#include <unistd.h>

#include "os/file.h"

const char *checkpoint_path(struct arena *arena, const char *run, int64_t step)
{
    return path_join(arena, run, arena_printf(arena, "step-%08" PRId64, step));
}

const char *checkpoint_draft_path(struct arena *arena, const char *run, int64_t step)
{
    return arena_printf(arena, "%s.partial", checkpoint_path(arena, run, step));
}

bool is_checkpoint_folder(struct arena *arena, const char *path)
{
    return path_exists(path_join(arena, path, "manifest.json"));
}

/* What follows "step-" and eight or more digits, or NULL. */
static const char *after_step(const char *name)
{
    if (!starts_with(name, "step-"))
        return NULL;
    name += strlen("step-");

    size_t digits = strspn(name, "0123456789");
    return digits >= 8 ? name + digits : NULL;
}

static int newest_first(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

    return (a < b) - (a > b);
}

int run_checkpoints(struct arena *arena, const char *run, step_list *steps, struct error *err)
{
    name_list names;

    *steps = (step_list){0};
    TRY(folder_read(arena, run, &names, err));
    EACH (name, names) {
        const char *suffix = after_step(name);

        if (suffix && !*suffix)
            PUSH(arena, *steps, strtoll(name + strlen("step-"), NULL, 10));
    }
    if (steps->count)
        qsort(steps->at, (size_t)steps->count, sizeof *steps->at, newest_first);
    return 0;
}

static bool is_checkpoint_draft(const char *name)
{
    const char *suffix = after_step(name);

    return suffix && same_text(suffix, ".partial");
}

static int remove_each(const char *run, bool (*is_unwanted)(const char *name), struct error *err)
{
    struct arena arena = {0};
    name_list names = folder_list(&arena, run);
    int status = 0;

    EACH (name, names)
        if (is_unwanted(name) && folder_remove(path_join(&arena, run, name), err) != 0)
            status = -1;
    arena_free(&arena);
    return status;
}

int run_tidy(const char *run, struct error *err)
{
    TRY(remove_each(run, is_checkpoint_draft, err));
    return remove_each(run, is_replacement_draft, err);
}

static bool is_scoring(const char *name)
{
    return starts_with(name, SCORING_PREFIX) && ends_with(name, ".bin") &&
           strspn(name + strlen(SCORING_PREFIX), "0123456789abcdef") == 16;
}

int run_forget_scoring(const char *run, struct error *err)
{
    return remove_each(run, is_scoring, err);
}

bool run_has_only_scored(struct arena *arena, const char *run)
{
    name_list names = folder_list(arena, run);
    bool has_scored = false;

    EACH (name, names) {
        if (after_step(name))
            return false;
        has_scored |= is_scoring(name);
    }
    return has_scored && path_stamp(path_join(arena, run, "metrics.jsonl")).bytes == 0;
}

/* The checkpoint's name that the link holds; NULL if the path is no such link. */
static const char *linked_checkpoint(struct arena *arena, const char *path)
{
    enum { LONGEST_NAME = 64 };
    char *name = arena_alloc(arena, LONGEST_NAME + 1, 1);
    const char *suffix = readlink(path, name, LONGEST_NAME) > 0 ? after_step(name) : NULL;

    return suffix && !*suffix ? name : NULL;
}

/* A link that could not be replaced goes, as its checkpoint is no longer spared. */
static int link_best(struct arena *arena, const char *run, int64_t step, struct error *err)
{
    const char *path = path_join(arena, run, BEST_LINK), *old = linked_checkpoint(arena, path);
    const char *name = checkpoint_path(arena, ".", step);

    if (step > 0 && !old && path_has_entry(path))
        return FAIL(err, NOWHERE,
                    "the run folder has a file or folder called " BEST_LINK
                    ", so no such link is made; the best checkpoint is %s",
                    name);

    int status = step > 0 && !(old && same_text(old, name)) ? link_replace(path, name, err) : 0;
    if (old && (step == 0 || status != 0))
        unlink(path);
    return status;
}

int run_link_best(const char *run, int64_t step, struct error *err)
{
    struct arena arena = {0};
    int status = link_best(&arena, run, step, err);

    arena_free(&arena);
    return status;
}

const char *run_best_path(struct arena *arena, const char *run, int64_t step)
{
    const char *link = path_join(arena, run, BEST_LINK), *name = linked_checkpoint(arena, link);

    return name && same_text(name, checkpoint_path(arena, ".", step))
               ? link
               : checkpoint_path(arena, run, step);
}

/* A crash may have left less than a row's start, or zeros. */
bool run_has_completions(const char *run)
{
    struct arena arena = {0};
    const char *path = path_join(&arena, run, COMPLETIONS_NAME);
    char start[sizeof COMPLETION_START] = "";
    struct error absent;
    int64_t size;
    int fd, status = file_open(path, NOWHERE, &fd, &size, &absent);

    if (status == 0) {
        status = file_read_at(fd, path, start, MIN(size, (int64_t)sizeof start - 1), 0, &absent);
        close(fd);
    }
    arena_free(&arena);
    return status == 0 && starts_with(COMPLETION_START, start);
}

static bool describes_a_run(const char *name)
{
    return same_text(name, "run.json") || same_text(name, "report.html") ||
           starts_with(name, "events.out.tfevents.") ||
           (starts_with(name, "trace-") && ends_with(name, ".json"));
}

int run_move_aside(struct arena *arena, const char *run, const char **aside, struct error *err)
{
    name_list names = folder_list(arena, run), ours = {0};

    /* Oldest first and the metrics last: if this is cut short, the rest still resumes. */
    if (linked_checkpoint(arena, path_join(arena, run, BEST_LINK)))
        PUSH(arena, ours, BEST_LINK);
    EACH (name, names)
        if (after_step(name) || describes_a_run(name))
            PUSH(arena, ours, name);
    if (run_has_completions(run))
        PUSH(arena, ours, COMPLETIONS_NAME);
    if (path_exists(path_join(arena, run, "metrics.jsonl")))
        PUSH(arena, ours, "metrics.jsonl");
    *aside = ours.count ? path_unused(arena, path_join(arena, run, "earlier")) : NULL;
    if (*aside)
        TRY(folder_create(*aside, err));
    EACH (name, ours)
        TRY(path_rename(path_join(arena, run, name), path_join(arena, *aside, name), err));
    return 0;
}

int run_mark_damaged(const char *run, int64_t step, struct error *err)
{
    struct arena arena = {0};
    const char *path = checkpoint_path(&arena, run, step);
    int status =
        path_rename(path, path_unused(&arena, arena_printf(&arena, "%s.damaged", path)), err);

    arena_free(&arena);
    return status;
}

int run_prune(const char *run, int64_t keep, int64_t spared_step, struct error *err)
{
    struct arena arena = {0};
    step_list steps;
    int status = run_checkpoints(&arena, run, &steps, err);

    EACH (step, steps)
        if (status == 0 && step_index >= keep && step != spared_step)
            status = path_rename(checkpoint_path(&arena, run, step),
                                 checkpoint_draft_path(&arena, run, step), err);
    arena_free(&arena);
    return status == 0 ? remove_each(run, is_checkpoint_draft, err) : status;
}
