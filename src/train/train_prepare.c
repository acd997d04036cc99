/* train_prepare.c: everything before the first step. No earlier run's file is touched until
 * nothing is left that could refuse this one. */
#include <sys/statvfs.h>

#include "hub/inputs.h"
#include "job/identity.h"
#include "job/job_inputs.h"
#include "job/optimizer.h"
#include "os/file.h"
#include "report/completions.h"
#include "report/say.h"
#include "save/identity_load.h"
#include "save/restore.h"
#include "store/weights_files.h"
#include "train/announce.h"
#include "train/branch.h"
#include "train/run_watch.h"
#include "train/train.h"
#include "train/train_changes.h"
#include "train/train_mix.h"
#include "train/train_reference.h"
#include "train/train_scores.h"
#include "weights/base.h"
#include "weights/file_types.h"

static int check_required(const struct training *t, struct error *err)
{
    const struct config *config = t->job.config;

    if (!config->data.train)
        return FAIL(err, config_loc(config, "data.train"), "data.train is missing; name a file");
    if (!config->train.steps && config->train.epochs == 0 && !config->train.tokens)
        return FAIL(err, config_loc(config, "train.steps"),
                    "train.steps is missing; set it, or train.epochs or train.tokens");
    if (config->optimizer.lr == 0)
        return FAIL(err, config_loc(config, "optimizer.lr"),
                    "optimizer.lr is missing; set the learning rate, such as 3e-4");
    if (config->checkpoint.keep == KEEP_NONE && (t->stop_at || config->train.time_limit > 0))
        return FAIL(err, config_loc(config, "checkpoint.keep"),
                    "%s saves and stops, but checkpoint.keep is \"none\"; keep at least 1",
                    t->stop_at ? "--stop-at" : "train.time_limit");
    return 0;
}

static int settle_steps(struct training *t, const struct manifest *saved, struct error *err)
{
    struct job *job = &t->job;
    name_list notices = {0};

    t->control = (struct control){
        .arena = job->arena, .config = job->config, .dataset = &job->dataset, .saved = saved};
    TRY(budget_settle(&t->control, err));
    if (t->branches)
        TRY(branch_check_steps(&t->control, t->stop_at, err));
    TRY(control_check(&t->control, &notices, err));
    EACH (notice, notices)
        say(job->comm, "%s", notice);
    return saved ? control_check_past(&t->control, err) : 0;
}

static int list_traced_steps(struct training *t, struct error *err)
{
    EACH (setting, t->job.config->train.trace) {
        int64_t step;

        TRY(setting_int(setting, &step, err));
        if (step < 1 || step > t->control.steps)
            return FAIL(err, setting->loc,
                        "train.trace names step %" PRId64 "; steps go from 1 to %" PRId64, step,
                        t->control.steps);
        PUSH(t->job.arena, t->traced_steps, step);
    }
    return 0;
}

/* A warm-up that outlasts the run is only noted: short trials of a long recipe have one. */
static int check_rate_schedule(const struct training *t, struct error *err)
{
    const struct optimizer_config *o = &t->job.config->optimizer;
    int64_t warmup = period_steps(o->warmup, t->control.steps),
            decay = period_steps(o->decay_steps, t->control.steps);

    if (o->schedule == RATE_WSD && decay > t->control.steps - warmup)
        return FAIL(err, config_loc(t->job.config, "optimizer.decay_steps"),
                    "a warm-up of %" PRId64 " and a decay of %" PRId64 " do not fit in %" PRId64
                    " steps; shorten one",
                    warmup, decay, t->control.steps);
    if (warmup > t->control.steps)
        say(t->job.comm, "note: the run ends within its warm-up of %" PRId64 " steps", warmup);
    return 0;
}

/* Rank 0's. */
static int identify(struct training *t, const struct stored_weights *loaded,
                    const struct manifest *saved, struct error *err)
{
    struct load_identity load;
    const char *lora_load;

    TRY(dataset_fingerprint(&t->job.dataset, err));
    TRY(identity_of_load(t->job.arena, t->job.config->model.load, t->run, loaded, saved, &load,
                         err));
    TRY(identity_of_adapter(t->job.arena, t->job.config->lora.load, saved, &lora_load, err));
    t->origin = load.origin;
    t->identity =
        identity_of(&t->job, load.text, lora_load, saved ? saved->identity : (text_table){0});
    return 0;
}

static int check_job(struct training *t, const struct stored_weights *loaded,
                     const struct manifest *saved, struct error *err)
{
    const struct job *job = &t->job;
    bool learns = false;

    EACH (parameter, job->plan->graph->parameters)
        learns |= parameter->gradient != NULL;
    if (!learns)
        return FAIL(err, config_loc(job->config, "train.freeze"),
                    "there is nothing to train: the model has no parameter that is not frozen");
    TRY(control_check_validation(job->config, err));
    TRY(settle_steps(t, saved, err));
    TRY(list_traced_steps(t, err));
    TRY(check_rate_schedule(t, err));
    TRY(dataset_hold(&job->dataset, err));
    return comm_rank(job->comm) == 0 ? identify(t, loaded, saved, err) : 0;
}

/* A checkpoint must fit beside the old ones, which go only once it is whole. */
static int check_disk(const struct training *t, int existing, struct error *err)
{
    const struct plan *plan = t->job.plan;
    struct statvfs disk;
    int64_t bytes = 0;

    if (t->job.config->checkpoint.keep == KEEP_NONE || statvfs(t->run, &disk) != 0 ||
        !disk.f_blocks)
        return 0;
    EACH (kept, plan->graph->persistent)
        if (!kept.parameter->in_base)
            bytes += shape_count(&kept.value->shape) * (int64_t)sizeof(float);

    int64_t free_bytes = (int64_t)(disk.f_bavail * disk.f_frsize);
    if (bytes > free_bytes)
        return FAIL(err, IN_FILE(t->run),
                    "a checkpoint takes %s, and the disk has %s free; make room, or choose another "
                    "folder with -o",
                    format_bytes(bytes).text, format_bytes(free_bytes).text);

    int64_t keep = t->job.config->checkpoint.keep, room = free_bytes / MAX(bytes, 1) + existing;
    if (keep != KEEP_ALL && room <= keep)
        say(t->job.comm,
            "warning: the disk has room for %" PRId64 " checkpoints of %s, and keeping %" PRId64
            " takes one more than that; a later save may fail",
            room, format_bytes(bytes).text, keep);
    return 0;
}

/* Rank 0's changes to the run folder. */
static int claim_folder(struct training *t, const struct resume_point *point, struct error *err)
{
    struct arena *arena = t->job.arena;
    const char *aside = NULL;
    step_list saved;

    TRY(run_watch_lock(t, err));
    TRY(run_checkpoints(arena, t->folder.path, &saved, err));
    if (saved.count && !point->weights && !t->fresh)
        return FAIL(err, IN_FILE(t->run),
                    "another job saved a run here while this one was starting; run it again to "
                    "resume that");
    if (run_tidy(t->folder.path, err) != 0)
        say(t->job.comm, "warning: %s", err->message);
    if (t->progress.step < t->control.steps)
        TRY(check_disk(t, point->weights ? saved.count : 0, err));
    if (!point->weights && !run_has_only_scored(arena, t->folder.path))
        TRY(run_move_aside(arena, t->folder.path, &aside, err));
    if (aside)
        say(t->job.comm, "%s; moved the earlier run to %s",
            t->fresh ? "starting afresh" : "there is no checkpoint to resume from",
            path_join(arena, t->run, path_name(aside)));
    if (!point->weights && path_exists(path_join(arena, t->folder.path, MEGATRON_TRACKER)))
        say(t->job.comm,
            "warning: this run does not resume the Megatron-LM checkpoint in %s; to start from its "
            "weights, convert it to a Hugging Face folder, and name that in model.load",
            t->run);
    EACH (step, point->damaged)
        TRY(run_mark_damaged(t->folder.path, step, err));
    scores_link_best(t);
    TRY(completions_rewind(
        t->folder.path, t->progress.step - (t->progress.validation_due || t->scores_start), err));
    return metrics_open(arena, t->folder.path, t->progress.step, &t->metrics, err);
}

static int resume(struct training *t, const struct stored_weights *saved, struct error *err)
{
    struct job *job = &t->job;

    TRY(comm_agree(job->comm, train_changes_check(t, saved, err), err, "compare settings"));
    TRY(job_start(job, err));
    t->progress = saved->manifest.progress;
    t->progress.tokens = budget_spent(&t->control);
    t->parent = saved->manifest.parent;
    if (t->branches)
        branch_begin(t, &saved->manifest);
    return 0;
}

static int begin(struct training *t, const struct stored_weights *loaded, struct error *err)
{
    struct job *job = &t->job;

    TRY(job_start(job, err));
    t->scores_start = loaded && job->dataset.valid.count > 0;
    return job_fill(job, loaded, err);
}

/* The checkpoint that the job goes on from, or NULL: the run's own newest, or else its parent's. */
static int find_checkpoint(struct training *t, struct fetcher *fetcher, struct resume_point *point,
                           struct stored_weights **found, struct error *err)
{
    struct job *job = &t->job;
    int status = check_required(t, err);

    if (status == 0 && comm_rank(job->comm) == 0 && t->from)
        status = branch_check_folder(t, err);
    if (status == 0 && comm_rank(job->comm) == 0 && path_exists(t->run))
        status = run_watch_lock(t, err);
    TRY(comm_agree(job->comm, status, err, "open the run folder"));
    if (!t->fresh)
        TRY(checkpoint_latest(job->arena, job->comm, t->run, OWN_RUN, point, err));
    *found = point->weights;
    t->branches = t->from && !*found;
    if (t->branches) {
        TRY(fetch_path(fetcher, NEED_CONFIG, "--from", &t->from, err));
        return branch_open(job->arena, job->comm, t->from, found, err);
    }
    if (t->from && comm_rank(job->comm) == 0)
        status = branch_check_same(t, &(*found)->manifest, err);
    return comm_agree(job->comm, status, err, "find a checkpoint");
}

static int fetch_inputs(struct training *t, struct fetcher *fetcher,
                        const struct stored_weights *checkpoint, struct error *err)
{
    struct job *job = &t->job;
    struct config *local = arena_copy(job->arena, job->config, 1, sizeof *local);

    TRY(checkpoint
            ? fetch_for_checkpoint(fetcher, NEED_MODEL, &checkpoint->manifest, local, &t->base, err)
            : fetch_start(fetcher, NEED_MODEL, local, &t->base, err));
    TRY(fetch_data(fetcher, NEED_DATA, local, err));
    job->config = local;
    job->commits = fetcher->commits;
    return 0;
}

/* With a checkpoint, model.load may be gone, unless it is an adapter's base. */
static int open_weights(const struct training *t, struct stored_weights *checkpoint,
                        struct stored_weights **loaded, struct error *err)
{
    const struct job *job = &t->job;

    if (checkpoint) {
        weights_forget_asked_storage(checkpoint);
        TRY(base_attach_configured(job->arena, job->comm, job->config, t->base, checkpoint, err));
    } else {
        TRY(weights_open_configured(job->arena, job->comm, job->config, t->base, loaded, err));
    }
    return base_check_apart(job->arena, checkpoint ? checkpoint : *loaded, t->run, err);
}

int training_prepare(struct training *t, struct error *err)
{
    struct job *job = &t->job;
    const struct amp_config *amp = &job->config->amp;
    struct fetcher fetcher = {.arena = job->arena, .comm = job->comm};
    struct resume_point point = {0};
    struct stored_weights *checkpoint, *loaded = NULL;

    TRY(find_checkpoint(t, &fetcher, &point, &checkpoint, err));
    TRY(fetch_inputs(t, &fetcher, checkpoint, err));
    TRY(comm_agree(job->comm, open_weights(t, checkpoint, &loaded, err), err, "open the weights"));

    const struct stored_weights *start = checkpoint ? checkpoint : loaded;
    uint64_t base_contents = 0;
    TRY(base_verify(job->comm, start, &base_contents, err));
    TRY(job_read_from(job, start, err));
    TRY(job_compile(job, PURPOSE_TRAIN, err));
    t->attachments = job_attachments(job, start);
    job->base =
        base_describe(job->arena, job->plan->graph, start, base_contents, job->config->train.seed);

    const struct manifest *saved = checkpoint ? &checkpoint->manifest : NULL;
    TRY(comm_agree(job->comm, check_job(t, loaded, saved, err), err, "check the settings"));
    TRY(completer_open(&t->completer, job, err));
    if (job->config->checkpoint.keep != KEEP_NONE)
        job->originals = originals_beside(job->arena, t->run, job->plan->graph->parameters.count);
    TRY(checkpoint ? resume(t, checkpoint, err) : begin(t, loaded, err));
    TRY(train_mix_settle(t, saved, err));
    if (checkpoint) {
        TRY(train_reference_resume(t, checkpoint, err));
        TRY(checkpoint_restore(job, checkpoint, err));
    }
    scores_settle(t, saved);
    if (amp->level == AMP_O0 || amp->dtype != AMP_FP16)
        t->progress.loss_scale = 0;
    else if (t->progress.loss_scale == 0)
        t->progress.loss_scale = amp->loss_scale;

    int status = comm_rank(job->comm) == 0 ? claim_folder(t, &point, err) : 0;
    TRY(comm_agree(job->comm, status, err, "open the run folder"));
    TRY(run_watch_share(t, err));
    TRY(announce_training(t, saved ? saved->folder : NULL, err));
    return train_reference_begin(t, start, err);
}

void training_close(struct training *t)
{
    metrics_close(&t->metrics);
    run_claim_close(&t->folder);
    completer_close(&t->completer);
    job_close(&t->job);
    dataset_release(&t->job.dataset);
}
