/* fetch.c: the ranks' turns, the bar, and the record of commits. */
#include "hub/fetch.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "console/console.h"
#include "host/stop.h"
#include "hub/cache.h"
#include "hub/snapshot.h"
#include "os/task.h"
#include "report/say.h"

#define WHAT "download from the hub"

static const char *entry_name(struct arena *arena, const char *key, struct hub_name name)
{
    return arena_printf(arena, "%s:%s%s@%s", key, name.pattern ? "datasets/" : "", name.repo,
                        name.revision);
}

static void record(struct fetcher *fetcher, const char *entry, const char *commit)
{
    if (!table_find(fetcher->commits, entry))
        PUSH(fetcher->arena, fetcher->commits, (struct named_text){entry, commit});
}

/* The commit that the name already stands for, or else its own revision. */
static const char *settled_revision(const struct fetcher *fetcher, struct hub_name name)
{
    const text_table tables[] = {fetcher->commits, fetcher->recorded};
    const char *ending = entry_name(fetcher->arena, "", name);

    for (int i = 0; i < COUNT(tables); i++)
        EACH (entry, tables[i])
            if (ends_with(entry.name, ending) && is_hexadecimal(entry.text, COMMIT_DIGITS))
                return entry.text;
    return name.revision;
}

bool fetcher_keep_recorded(struct fetcher *fetcher, const char *key, struct hub_name name)
{
    const char *entry = entry_name(fetcher->arena, key, name);
    const char *commit = table_find(fetcher->recorded, entry);

    if (commit)
        record(fetcher, entry, commit);
    return commit != NULL;
}

bool fetcher_has_recorded(const struct fetcher *fetcher, const char *key)
{
    EACH (entry, fetcher->recorded)
        if (starts_with(entry.name, key) && entry.name[strlen(key)] == ':')
            return true;
    return false;
}

const char *commits_text(struct arena *arena, text_table commits)
{
    name_list texts = {0};

    EACH (entry, commits) {
        const char *repo = strchr(entry.name, ':') + 1;
        const char *text =
            arena_printf(arena, "%.*s@%s", (int)strcspn(repo, "@"), repo, entry.text);

        if (!names_hold(texts, text))
            PUSH(arena, texts, text);
    }
    return join_texts(arena, texts, ", ");
}

struct fetching {
    struct comm *comm;
    struct fetch_request request;
    int rank;
    struct arena arena; /* the thread's */
    struct download_progress progress;
    int told; /* of the progress's notices */
    struct snapshot snapshot;
};

static int fetch_own(void *owner, struct error *err)
{
    struct fetching *f = owner;
    struct fetch_request r = f->request;
    struct client client = {
        .arena = &f->arena, .must_stop = stop_is_signalled, .progress = &f->progress};
    int status = f->rank == 0 ? snapshot_get(&client, r.name, r.need, &f->snapshot, err)
                              : snapshot_follow(&client, r.name, r.need, f->snapshot, err);

    client_close(&client);
    if (status == 0 || err->has_place || err->cause == ECANCELED)
        return status;
    if (f->rank > 0)
        return FAIL(err, r.loc, "rank %d does not share rank 0's cache, and cannot get %s: %s",
                    f->rank, hub_name_text(&f->arena, r.name), err->message);
    return FAIL(err, r.loc, "cannot get %s%s: %s", hub_name_text(&f->arena, r.name),
                r.hint ? r.hint : "", err->message);
}

static void tell_notices(struct fetching *f)
{
    for (; f->told < f->progress.notice_count; f->told++)
        say(f->comm, "%s", f->progress.notices[f->told]);
}

/* The first bytes that are seen may be those of an earlier try, so they give no rate. */
static void show_progress(struct bar *bar, int64_t done, int64_t *first_seen)
{
    char detail[256];

    if (done == 0)
        return;
    if (*first_seen == 0)
        *first_seen = done;
    if (!bar_is_due(bar) || done <= *first_seen)
        return;

    double rate = (double)(done - *first_seen) / (bar->shown - bar->started);
    snprintf(detail, sizeof detail, "%.20s of %.20s  %.20s/s  %.20s left", format_bytes(done).text,
             format_bytes(bar->total).text, format_bytes((int64_t)rate).text,
             format_duration((double)MAX(bar->total - done, 0) / rate).text);
    bar_show(bar, done, detail);
}

/* *bytes gains what all ranks have downloaded. */
static int take_turn(struct fetching *f, bool is_own_turn, int64_t *bytes, struct error *err)
{
    enum { RUNNING, DONE, TOTAL, SUMS };
    struct bar bar = {.label = "downloading"};
    struct task task = {0};
    int64_t first_seen = 0;

    f->progress.done = f->progress.total = 0;
    if (is_own_turn)
        task_start(&task, fetch_own, f, true);
    for (unsigned pause = 100;; pause = MIN(pause + pause / 8, 50000)) {
        double sums[SUMS] = {[RUNNING] = task_is_running(&task)};

        sums[DONE] = (double)f->progress.done;
        sums[TOTAL] = (double)f->progress.total;
        comm_sum(f->comm, sums, SUMS, WHAT);
        stop_request((enum stop_reason) - comm_min(f->comm, -(int64_t)stop_signalled(), WHAT));
        tell_notices(f);
        bar.total = (int64_t)sums[TOTAL];
        if (sums[RUNNING] == 0)
            break;
        show_progress(&bar, (int64_t)sums[DONE], &first_seen);
        usleep(pause);
    }
    bar_end();
    *bytes += bar.total;
    return comm_agree(f->comm, task_wait(&task, err), err, WHAT);
}

/* From rank 0, as texts that each end in a NUL. */
static void share_snapshot(struct fetching *f)
{
    byte_list all = {0};

    if (f->rank == 0) {
        bytes_add(&f->arena, &all, f->snapshot.commit, COMMIT_DIGITS + 1);
        EACH (file, f->snapshot.files)
            bytes_add(&f->arena, &all, file, (int64_t)strlen(file) + 1);
    }
    comm_broadcast(f->comm, &all.count, sizeof all.count, 0, WHAT);
    if (f->rank > 0)
        all.at = arena_alloc(&f->arena, all.count, 1);
    comm_broadcast(f->comm, all.at, all.count, 0, WHAT);
    f->snapshot = (struct snapshot){.commit = all.at};
    for (int at = COMMIT_DIGITS + 1; at < all.count; at += (int)strlen(all.at + at) + 1)
        PUSH(&f->arena, f->snapshot.files, all.at + at);
}

static int take_turns(struct fetching *f, int64_t *bytes, struct error *err)
{
    bool is_first_of_node = comm_node_rank(f->comm) == 0;

    TRY(take_turn(f, f->rank == 0, bytes, err));
    share_snapshot(f);
    TRY(take_turn(f, f->rank > 0 && is_first_of_node, bytes, err));
    return take_turn(f, f->rank > 0 && !is_first_of_node, bytes, err);
}

int fetch_snapshot(struct fetcher *fetcher, struct fetch_request request, const char **folder,
                   name_list *files, struct error *err)
{
    struct arena *arena = fetcher->arena;
    struct fetching f = {
        .comm = fetcher->comm, .request = request, .rank = comm_rank(fetcher->comm)};
    struct cached_repo repo;
    int64_t bytes = 0;

    f.request.name.revision = settled_revision(fetcher, request.name);

    int status = take_turns(&f, &bytes, err);
    arena_adopt(arena, &f.arena);
    if (status != 0 && err->cause == ECANCELED)
        say(f.comm, "stopped by %s while downloading; the same command goes on from there",
            stop_reason_text(stop_signalled()));
    TRY(status);
    TRY(cached_repo_find(arena, request.name, &repo, err));
    *folder = cached_snapshot(repo, f.snapshot.commit);
    *files = f.snapshot.files;
    record(fetcher, entry_name(arena, request.key, request.name), f.snapshot.commit);
    if (bytes > 0)
        say(f.comm, "downloaded %s of %s to %s", format_bytes(bytes).text, request.name.repo,
            *folder);
    return 0;
}
