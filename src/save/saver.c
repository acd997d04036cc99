/* saver.c: the stages of a save. Their work reads only the saver, and what no step changes. */
#include "save/saver.h"

#include <math.h>

#include "backend/host_view.h"
#include "base/clock.h"
#include "checkpoint/checkpoint_open.h"
#include "checkpoint/run_folder.h"
#include "console/console.h"
#include "host/device_open.h"
#include "os/file.h"
#include "plan/estimate.h"
#include "report/say.h"
#include "save/audit.h"

static int reserve_snapshot(struct saver *s, struct error *err)
{
    s->snapshot_bytes = estimate_snapshot_bytes(s->job->plan, s->job->memplan->coords);
    return memory_reserve(s->snapshot_bytes, &s->snapshot, err);
}

void saver_open(struct saver *s)
{
    struct error retried_when_saving;

    if (s->job->plan->snapshots && reserve_snapshot(s, &retried_when_saving) == 0)
        memset(s->snapshot, 0, (size_t)s->snapshot_bytes);
}

/* Points the pieces at copies. */
static void take_snapshot(struct saver *s)
{
    float *next = s->snapshot;

    for (int i = 0; i < s->contents.pieces.count; i++) {
        struct tensor_to_save *piece = &s->contents.pieces.at[i];

        if (!piece->data)
            continue;
        for (struct box_walk walk = box_walk_start(&piece->box, &piece->array, &piece->box);
             box_walk_next(&walk);)
            copy_to_host(&s->job->backend, next + walk.offset[1],
                         (const float *)piece->data + walk.offset[0],
                         walk.length * (int64_t)sizeof(float));
        piece->array = piece->box;
        piece->data = next;
        next += box_count(&piece->box);
    }
}

static void describe_job(struct arena *arena, const struct job *job, struct manifest *manifest)
{
    struct document alphabet = tokenizer_alphabet(arena, &job->dataset.tokenizer);

    manifest->model = arena_printf(arena, "vars = %s; layers = %s;",
                                   job->model.vars ? setting_format(arena, job->model.vars) : "{}",
                                   setting_format(arena, job->model.layers));
    manifest->adapter = job->model.adapter;
    manifest->base = job->base;
    manifest->seq_len = job->dataset.spec.seq_len;
    manifest->tokenizer = tokenizer_name(&job->dataset.tokenizer);
    manifest->alphabet = alphabet.text;
    manifest->alphabet_bytes = alphabet.size;
    EACH (parameter, job->plan->graph->parameters) {
        if (parameter->state.count > 0)
            PUSH(arena, manifest->counts,
                 (struct update_count){parameter->name, job->updates[parameter->index]});
        if (parameter->storage > STORAGE_F32)
            PUSH(arena, manifest->storage,
                 (struct named_text){parameter->name, storage_name(parameter->storage)});
    }
}

static int write_own_file(void *owner, struct error *err)
{
    struct saver *s = owner;
    const char *name = checkpoint_file_name(&s->arena, s->job->memplan->coords.rank);

    s->digest = (struct file_digest){0};
    if (s->contents.pieces.count == 0)
        return 0;
    return safetensors_write(path_join(&s->arena, s->manifest.folder, name), s->contents.pieces.at,
                             s->contents.pieces.count, &s->digest, err);
}

static void list_files(struct saver *s)
{
    const struct plan *plan = s->job->plan;
    int *files = NEW_ARRAY(&s->arena, int, plan->layout.ranks);

    for (int rank = 0; rank < plan->layout.ranks; rank++) {
        files[rank] = s->manifest.files.count;
        if (s->digests[rank].bytes > 0)
            PUSH(&s->arena, s->manifest.files,
                 (struct listed_file){checkpoint_file_name(&s->arena, rank), s->digests[rank]});
    }
    s->manifest.index = contents_index(&s->arena, &s->contents, plan, files);
}

static int publish(void *owner, struct error *err)
{
    struct saver *s = owner;
    const struct progress *progress = &s->manifest.progress;
    int64_t keep = s->job->config->checkpoint.keep;

    list_files(s);
    TRY(run_claim_check(s->folder, err));
    TRY(manifest_write(s->manifest.folder, &s->manifest, err));
    TRY(path_rename(s->manifest.folder, checkpoint_path(&s->arena, s->folder->path, progress->step),
                    err));
    if (attachment_find(s->manifest.attachments, MARGINS_FILE))
        run_forget_scoring(s->folder->path, &s->untidy);
    if (progress->best_step)
        run_link_best(s->folder->path, progress->best_step, &s->untidy);
    if (keep != KEEP_ALL)
        run_prune(s->folder->path, keep, progress->best_step, &s->untidy);
    return 0;
}

static int end_save(struct saver *s, int status)
{
    double seconds = clock_seconds() - s->began;

    if (status == 0 && console_is_verbose())
        say(s->job->comm, "saved step %" PRId64 " in %.2f s, of which training waited %.2f s",
            s->manifest.progress.step, seconds, s->in_background ? s->paused : seconds);
    if (status != 0 && comm_rank(s->job->comm) == 0 && !run_claim_loss(s->folder))
        run_tidy(s->folder->path, &s->untidy);
    if (s->untidy.message[0])
        say(s->job->comm, "warning: %s", s->untidy.message);
    s->untidy.message[0] = '\0';
    s->stage = SAVE_IDLE;
    s->longest_seconds = fmax(s->longest_seconds, seconds);
    arena_free(&s->arena);
    return status;
}

/* Without the memory for a snapshot, a CPU rank can still write from where the tensors are. */
static int prepare_to_write(struct saver *s, struct error *err)
{
    const struct job *job = s->job;
    bool on_device = job->backend.download != NULL;

    if (comm_rank(job->comm) == 0) {
        describe_job(&s->arena, job, &s->manifest);
        TRY(run_claim_renew(s->folder, err));
        TRY(folder_create(s->manifest.folder, err));
    }
    s->contents = contents_list(&s->arena, job);
    if (!s->snapshot && (on_device || s->in_background) && reserve_snapshot(s, err) != 0)
        return on_device ? -1 : 0;
    if (on_device || s->in_background)
        take_snapshot(s);
    return 0;
}

static void start_publishing(struct saver *s)
{
    struct comm *comm = s->job->comm;

    s->manifest.checksums = contents_checksums(&s->arena, &s->contents, comm);
    s->digests = NEW_ARRAY(&s->arena, struct file_digest, comm_size(comm));
    comm_gather(comm, &s->digest, sizeof s->digest, s->digests, "write a checkpoint");
    if (comm_rank(comm) == 0)
        task_start(&s->task, publish, s, s->in_background);
}

int saver_start(struct saver *s, const struct manifest *run_state, bool is_last, struct error *err)
{
    const struct job *job = s->job;
    bool has_room = job->plan->snapshots || job->backend.download;

    TRY(saver_finish(s, err));
    s->began = clock_seconds();
    TRY(audit_weights(&job->executor, run_state->progress.step, err));
    s->in_background = !is_last && comm_min(job->comm, has_room, "start a checkpoint");
    s->manifest = *run_state;
    s->manifest.folder =
        checkpoint_draft_path(&s->arena, s->folder->path, run_state->progress.step);
    if (comm_agree(job->comm, prepare_to_write(s, err), err, "start a checkpoint") != 0)
        return end_save(s, -1);
    s->stage = SAVE_WRITING;
    task_start(&s->task, write_own_file, s, s->in_background && s->snapshot);
    s->paused = clock_seconds() - s->began;
    return s->in_background ? 0 : saver_finish(s, err);
}

bool saver_is_working(const struct saver *s)
{
    return task_is_running(&s->task);
}

int saver_advance(struct saver *s, struct error *err)
{
    if (s->stage == SAVE_IDLE)
        return 0;

    int status =
        comm_agree(s->job->comm, task_wait(&s->task, err), err,
                   s->stage == SAVE_WRITING ? "write a checkpoint" : "finish a checkpoint");
    if (status != 0 || s->stage == SAVE_PUBLISHING)
        return end_save(s, status);
    s->stage = SAVE_PUBLISHING;
    start_publishing(s);
    return 0;
}

int saver_finish(struct saver *s, struct error *err)
{
    while (s->stage != SAVE_IDLE)
        TRY(saver_advance(s, err));
    return 0;
}

void saver_close(struct saver *s)
{
    assert(s->stage == SAVE_IDLE);
    memory_release(s->snapshot, s->snapshot_bytes);
    s->snapshot = NULL;
}
