/* branch.c: finds a branch's parent, knows it again, and keeps out of its folder. */
#include "train/branch.h"

#include "checkpoint/run_folder.h"
#include "os/file.h"
#include "report/say.h"
#include "save/restore.h"

static bool is_same_folder(struct arena *arena, const char *a, const char *b)
{
    return path_is_folder(a) && same_text(path_resolved(arena, a), path_resolved(arena, b));
}

/* The folder itself, or the one that a checkpoint is in, also by a link of that name. */
static bool is_parents_folder(struct arena *arena, const char *run, const char *from)
{
    char *name = arena_strdup(arena, from);

    if (path_is_folder(from) && !is_checkpoint_folder(arena, from))
        return is_same_folder(arena, run, from);
    while (strlen(name) > 1 && ends_with(name, "/"))
        name[strlen(name) - 1] = '\0';
    return is_same_folder(arena, run, path_join(arena, from, "..")) ||
           is_same_folder(arena, run, path_join(arena, path_folder(arena, name), "."));
}

/* The run folder may be yet to be made, with its parents. */
static bool is_in_checkpoint(struct arena *arena, const char *run)
{
    while (!path_exists(run) && strchr(run + 1, '/'))
        run = path_folder(arena, run);
    return is_checkpoint_folder(arena, run);
}

int branch_check_folder(const struct training *t, struct error *err)
{
    struct arena *arena = t->job.arena;

    if (is_parents_folder(arena, t->run, t->from))
        return FAIL(err, IN_FILE(t->run),
                    "this is the folder of the run that --from names, which a branch leaves as it "
                    "is; give -o a new folder");
    if (is_in_checkpoint(arena, t->run))
        return FAIL(err, IN_FILE(t->run),
                    "this is a checkpoint, or inside one; give -o a new folder");
    return 0;
}

int branch_open(struct arena *arena, struct comm *comm, const char *from,
                struct stored_weights **parent, struct error *err)
{
    struct resume_point point = {0};
    int status = 0;

    if (!*from)
        return FAIL(err, NOWHERE, "--from is empty; name a checkpoint or a run folder");
    if (!comm_min(comm, !is_checkpoint_folder(arena, from), "find a checkpoint"))
        return checkpoint_named(arena, comm, from, parent, err);
    if (comm_min(comm, path_is_folder(from), "find a checkpoint"))
        status = checkpoint_latest(arena, comm, from, ANOTHER_RUN, &point, err);
    *parent = point.weights;
    if (point.weights || (status != 0 && point.damaged.count == 0))
        return status;
    if (!path_exists(from))
        return FAIL(err, IN_FILE("--from"),
                    "%s does not exist; name a checkpoint or a run folder, and mind that a run "
                    "keeps only its newest checkpoint.keep",
                    from);
    return FAIL(err, IN_FILE("--from"),
                "%s holds no sound checkpoint; name one, or a run folder. To start from weights "
                "alone, set model.load",
                from);
}

int branch_check_steps(const struct control *c, int64_t stop_at, struct error *err)
{
    int64_t taken = c->saved->progress.step;

    if (c->steps && taken >= c->steps)
        return FAIL(err, IN_FILE(c->saved->folder),
                    "this checkpoint is of step %" PRId64
                    ", so no step is left for a branch; raise "
                    "%s, which counts from the start of the run that saved it",
                    taken, config_budget_key(c->config));
    if (stop_at && taken >= stop_at)
        return FAIL(err, IN_FILE(c->saved->folder),
                    "this checkpoint is of step %" PRId64 ", and a branch counts on from there; "
                    "give --stop-at a later step",
                    taken);
    return 0;
}

/* The parent's best checkpoint, and a validation that it put off, stay with the parent. */
void branch_begin(struct training *t, const struct manifest *parent)
{
    t->parent = (struct parent_checkpoint){.path = path_resolved(t->job.arena, parent->folder),
                                           .step = parent->progress.step,
                                           .weights = files_checksum(parent)};
    t->progress.best_step = t->progress.lowest_step = t->progress.stale_validations = 0;
    t->progress.validation_due = 0;
}

/* A run folder's newest checkpoint changes, so it is also known by its place. */
static bool leads_to(struct arena *arena, const char *from, struct parent_checkpoint parent)
{
    struct manifest manifest;
    struct error unreadable;
    bool too_new;

    if (!is_checkpoint_folder(arena, from)) {
        if (is_same_folder(arena, from, path_folder(arena, parent.path)))
            return true;
        from = checkpoint_path(arena, from, parent.step);
    }
    return manifest_read(arena, from, &manifest, &too_new, &unreadable) == 0 &&
           manifest.progress.step == parent.step && files_checksum(&manifest) == parent.weights;
}

int branch_check_same(const struct training *t, const struct manifest *own, struct error *err)
{
    struct arena *arena = t->job.arena;

    if (own->parent.path && !path_exists(t->from))
        say(t->job.comm, "note: %s does not exist, but this branch no longer needs it", t->from);
    else if (!own->parent.path || !leads_to(arena, t->from, own->parent))
        return FAIL(err, IN_FILE(t->run),
                    "the run in this folder did not start from %s%s%s; resume it without --from, "
                    "start again with --fresh, or choose another folder with -o",
                    t->from, own->parent.path ? " as it is now, but from " : "",
                    own->parent.path ? own->parent.path : "");
    return 0;
}
