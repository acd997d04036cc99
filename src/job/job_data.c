/* job_data.c: rank 0 opens the data first, and the others then find what it has cached. Tokenizing
 * can outlast train.timeout, so it runs in a thread while the ranks keep in touch. */
#include "job/job_data.h"

#include <errno.h>
#include <unistd.h>

#include "console/console.h"
#include "host/stop.h"
#include "os/task.h"
#include "report/say.h"

struct opening {
    struct job *job;
    const struct tokenizer *loaded;
    struct arena arena;
    struct data_progress progress;
};

static int open_own(void *owner, struct error *err)
{
    struct opening *o = owner;

    return dataset_open(&o->arena, o->job->config, o->loaded, &o->progress, &o->job->dataset, err);
}

/* Collective. A signal that any rank got then holds for all. */
static enum stop_reason share_signals(struct comm *comm)
{
    enum stop_reason reason = (int)-comm_min(comm, -(int64_t)stop_signalled(), "open the data");

    stop_request(reason);
    return reason;
}

/* Collective. */
static int take_turn(struct opening *o, bool is_own_turn, struct error *err)
{
    struct comm *comm = o->job->comm;
    struct task task = {0};
    struct bar bar = {.label = "tokenizing"};
    bool has_waited = false;

    if (is_own_turn)
        task_start(&task, open_own, o, true);
    for (unsigned pause = 100; !comm_min(comm, !task_is_running(&task), "open the data");) {
        if (o->progress.is_waiting && !has_waited) {
            say(comm, "note: waiting for another job, which is tokenizing the same text");
            has_waited = true;
        }
        share_signals(comm);
        bar.total = o->progress.total;
        if (is_own_turn && !o->progress.is_waiting)
            bar_advance(&bar, o->progress.done);
        usleep(pause);
        pause = MIN(pause + pause / 8, 50000);
    }
    bar_end();
    return comm_agree(comm, task_wait(&task, err), err, "open the data");
}

int job_open_data(struct job *job, const struct tokenizer *loaded, struct error *err)
{
    struct opening opening = {
        .job = job, .loaded = loaded, .progress.must_stop = stop_is_signalled};
    bool is_first = comm_rank(job->comm) == 0;
    int status = take_turn(&opening, is_first, err);

    if (status == 0)
        status = take_turn(&opening, !is_first, err);
    arena_adopt(job->arena, &opening.arena);

    enum stop_reason reason = share_signals(job->comm);
    if (status != 0 && reason != STOP_NONE) {
        say(job->comm,
            "stopped by %s while tokenizing; the files that were finished stay in the cache",
            stop_reason_text(reason));
        *err = (struct error){.cause = ECANCELED};
        return -1;
    }
    TRY(status);
    EACH (notice, job->dataset.notices)
        say(job->comm, "%s", notice);
    return 0;
}
