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
#include "train/announce.h"
#include "train/branch.h"
#include "train/run_watch.h"
#include "train/train.h"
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

/* Data are known by their ids, and the release that began format 3 corrected those of some rows. */
static bool may_be_corrected(const struct dataset *data, const struct manifest *saved,
                             const char *changes)
{
    bool is_tokenized = false;

    EACH (file, data->files)
        is_tokenized |=
            format_has_rows(file->format) || (format_is_text(file->format) && data->tokenizer.bpe);
    return saved->format < 3 && is_tokenized &&
           (strstr(changes, "data.train (") || strstr(changes, "data.valid ("));
}

static int refuse_changes(const struct training *t, const struct manifest *saved,
                          const char *changes, struct error *err)
{
    const char *jump = control_rate_jump(&t->control);

    return FAIL(err, IN_FILE(saved->folder),
                "this run was made with other settings: %s; go on with --amend, start again "
                "with --fresh, or choose another folder with -o%s%s%s",
                changes, jump ? ". With --amend the learning rate will jump " : "",
                jump ? jump : "",
                may_be_corrected(&t->job.dataset, saved, changes)
                    ? ". If the files are unchanged, the cause is the upgrade: this release "
                      "corrects which tokens of a chat count, and doubles no begin or end "
                      "token; --amend goes on with that"
                    : "");
}

static void accept_changes(struct training *t, const struct manifest *saved, const char *changes)
{
    const char *jump = control_rate_jump(&t->control);

    say(t->job.comm, "%s %s", t->branches ? "changing" : "amending", changes);
    if (jump)
        say(t->job.comm, "note: the learning rate will jump %s", jump);
    if (t->job.config->model.load && strstr(changes, "model.load ("))
        say(t->job.comm, "note: the weights that train come from %s, and not from model.load",
            saved->folder);
    if (strstr(changes, "lora.load ("))
        say(t->job.comm, "note: the adapter comes from %s, and not from lora.load", saved->folder);
    PUSH(t->job.arena, t->amendments, (struct amendment){saved->progress.step, changes});
}

/* What a checkpoint holds in full, the next must hold too. A run file that no longer asks for the
 * adapter must not go on with it unawares. */
static int check_same_adapter(const struct training *t, const struct manifest *saved,
                              struct error *err)
{
    const char *rank = table_find(saved->identity, "lora.rank");

    if (!saved->adapter)
        return 0;
    if (rank && !same_text(rank, "0") && !t->job.config->lora.rank)
        return FAIL(err, IN_FILE(saved->folder), "this run has an adapter; set lora.rank");
    EACH (whole, saved->adapter->whole)
        if (!adapter_find_whole(t->job.model.adapter, whole.name))
            return FAIL(err, IN_FILE(saved->folder), "this run trains %s; add it to lora.train",
                        whole.name);
    return 0;
}

static int check_same_run(struct training *t, const struct stored_weights *stored,
                          struct error *err)
{
    const struct manifest *saved = &stored->manifest;
    const char *changes =
        identity_changes(t->job.arena, job_saved_identity(&t->job, stored), t->identity);

    if (weights_check_shapes(t->job.plan->graph, &stored->pieces, err) != 0 ||
        check_same_adapter(t, saved, err) != 0)
        return changes ? FAIL(err, IN_FILE(saved->folder),
                              "this run was made with another model, whose parameters cannot "
                              "change: %s; %s",
                              changes,
                              t->branches
                                  ? "a branch must keep the model"
                                  : "start again with --fresh, or choose another folder with -o")
                       : -1;
    if (changes && !t->amend && !t->branches)
        return refuse_changes(t, saved, changes, err);
    if (changes && saved->progress.step >= t->control.steps)
        return FAIL(err, IN_FILE(saved->folder),
                    "the run is at step %" PRId64 " of %" PRId64
                    ", so no step is left to amend; raise %s, or start again with --fresh",
                    saved->progress.step, t->control.steps, config_budget_key(t->job.config));
    t->amendments = saved->amendments;
    if (changes)
        accept_changes(t, saved, changes);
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

    TRY(comm_agree(job->comm, check_same_run(t, saved, err), err, "compare settings"));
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
