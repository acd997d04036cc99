/* run_watch.c: the ranks' parts in holding, following and replacing a run folder. */
#include "train/run_watch.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "os/file.h"
#include "report/say.h"

int run_watch_lock(struct training *t, struct error *err)
{
    if (!t->folder.path)
        return run_claim_take(t->job.arena, t->run, &t->folder, err);
    if (!path_is_open_as(t->run, t->folder.fd))
        return FAIL(
            err, IN_FILE(t->run),
            "the run folder was moved or removed while this job was starting; run it again");
    return run_claim_renew(&t->folder, err);
}

int run_watch_share(struct training *t, struct error *err)
{
    struct comm *comm = t->job.comm;
    struct label token = {""};
    int status = 0;

    if (comm_size(comm) == 1 || t->job.config->checkpoint.keep == KEEP_NONE)
        return 0;
    if (comm_rank(comm) == 0)
        status = run_claim_sign(&t->folder, &token, err);
    TRY(comm_agree(comm, status, err, "open the run folder"));
    comm_broadcast(comm, &token, sizeof token, 0, "open the run folder");
    if (comm_rank(comm) != 0)
        status = run_claim_join(t->job.arena, t->run, token, fmin(comm_timeout(comm) / 2, 60),
                                &t->folder, err);
    return comm_agree(comm, status, err, "open the run folder");
}

bool run_watch_is_lost(struct training *t)
{
    if (run_claim_loss(&t->folder))
        return true;
    if (path_is_open_as(t->run, t->folder.fd))
        return false;

    struct arena scratch = {0};
    const char *now = run_claim_location(&scratch, &t->folder);
    if (path_is_open_as(now, t->folder.fd)) {
        say(t->job.comm,
            "warning: the run folder is no longer %s; the job goes on in it, at %s, and resumes "
            "only with that for -o",
            t->run, now);
        t->run = arena_strdup(t->job.arena, now);
    }
    arena_free(&scratch);
    return false;
}

/* The rows so far are read through the link of the descriptor that they were written to. */
static int rewrite_metrics(struct metrics *metrics, struct error *err)
{
    struct arena scratch = {0};
    int64_t bytes;
    char *rows;
    int status =
        file_read_at_most(&scratch, arena_printf(&scratch, "/proc/self/fd/%d", metrics->fd),
                          NOWHERE, GIB, &rows, &bytes, err);

    if (status == 0)
        status = file_replace(metrics->path, rows, bytes, err);
    arena_free(&scratch);
    TRY(status);

    int fd = open(metrics->path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0)
        return FAIL_SYSTEM(err, "write", metrics->path);
    close(metrics->fd);
    metrics->fd = fd;
    return 0;
}

int run_watch_sync_metrics(struct training *t, struct error *err)
{
    TRY(run_claim_check(&t->folder, err));
    if (!path_is_open_as(t->metrics.path, t->metrics.fd)) {
        say(t->job.comm, "warning: %s of %s was removed or replaced; writing it again",
            path_name(t->metrics.path), t->run);
        if (rewrite_metrics(&t->metrics, err) != 0)
            say(t->job.comm, "warning: %s", err->message);
    }
    return metrics_sync(&t->metrics, err);
}

/* A removal that is still under way shows only as a save whose files went missing. */
bool run_watch_agree_on_loss(struct training *t, int cause, struct error *loss)
{
    const char *how = comm_rank(t->job.comm) == 0 ? run_claim_loss(&t->folder) : NULL;

    if (!how && cause == ENOENT)
        how = "lost the files that were being written";

    int status =
        how ? FAIL(loss, NOWHERE, "the run folder %s %s, so the job stopped after step %" PRId64,
                   t->run, how, t->progress.step)
            : 0;

    return comm_agree(t->job.comm, status, loss, "check the run folder") != 0;
}

static int take_new_folder(struct training *t, struct error *err)
{
    struct arena *arena = t->job.arena;
    const char *old = run_claim_location(arena, &t->folder);

    run_claim_close(&t->folder);
    t->run = path_unused(arena, arena_printf(arena, "%s.rescued", old));
    TRY(run_claim_take(arena, t->run, &t->folder, err));
    t->metrics.path = path_join(arena, t->folder.path, path_name(t->metrics.path));
    if (rewrite_metrics(&t->metrics, err) != 0)
        say(t->job.comm, "warning: %s", err->message);
    return 0;
}

int run_watch_start_rescue(struct training *t, struct error *err)
{
    struct comm *comm = t->job.comm;
    char path[PATH_MAX] = "";

    TRY(comm_agree(comm, comm_rank(comm) == 0 ? take_new_folder(t, err) : 0, err,
                   "open the run folder"));
    snprintf(path, sizeof path, "%s", t->run);
    comm_broadcast(comm, path, sizeof path, 0, "open the run folder");
    t->run = arena_strdup(t->job.arena, path);
    if (comm_rank(comm) != 0)
        run_claim_close(&t->folder);
    return run_watch_share(t, err);
}
