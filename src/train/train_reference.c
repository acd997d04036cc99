/* train_reference.c: a run's scoring, with its stops, and the file that it goes on from. */
#include "train/train_reference.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "checkpoint/run_folder.h"
#include "data/phases.h"
#include "job/reference.h"
#include "os/file.h"
#include "report/say.h"
#include "train/run_watch.h"

struct scoring {
    struct training *training;
    struct unscored unscored;
    enum stop_reason stop;

    /* Rank 0's. */
    const char *name; /* of the file with the margins so far; NULL if nothing is saved */
    double last_kept, last_asked; /* clock times */
};

/* Another precision would round the margins otherwise than it does the steps'. */
static uint64_t settings_checksum(const struct training *t)
{
    const struct amp_config *amp = &t->job.config->amp;
    const uint64_t parts[] = {t->job.reference.model, amp->level, amp->dtype};
    uint64_t checksum = XXH3_64bits(parts, sizeof parts);

    EACH (setting, t->identity)
        checksum = XXH3_64bits_withSeed(setting.text, strlen(setting.text), checksum);
    return checksum;
}

/* The run is worth more than this file, so a failure is a warning. */
static void keep_margins(struct scoring *s)
{
    struct arena scratch = {0};
    struct error err;

    if (s->name) {
        struct attachment file = margins_write(&scratch, &s->training->job.reference);

        if (file_replace(path_join(&scratch, s->training->folder.path, s->name), file.data,
                         file.bytes, &err) != 0)
            say(s->training->job.comm, "warning: %s", err.message);
    }
    s->last_kept = clock_seconds();
    arena_free(&scratch);
}

/* Rank 0 reads the file, and sends it to the others. */
static void take_kept_margins(const struct scoring *s)
{
    struct job *job = &s->training->job;
    const char *folder = s->training->folder.path;
    struct arena scratch = {0};
    struct error err;
    int64_t bytes = 0;
    char *data = NULL;

    if (s->name && folder && !s->training->fresh &&
        file_read_at_most(&scratch, path_join(&scratch, folder, s->name), NOWHERE, INT_MAX, &data,
                          &bytes, &err) != 0)
        bytes = 0;
    comm_broadcast(job->comm, &bytes, sizeof bytes, 0, "read the reference's margins");
    if (bytes > 0) {
        data = data ? data : arena_alloc(&scratch, bytes, 1);
        comm_broadcast(job->comm, data, (int)bytes, 0, "read the reference's margins");

        struct attachment file = {.name = s->name ? s->name : "", .data = data, .bytes = bytes};
        if (margins_read(&job->reference, &file, s->training->run, &err) != 0)
            say(job->comm, "warning: %s, so its pairs are scored again", err.message);
    }
    arena_free(&scratch);
}

/* Rank 0's. */
static enum stop_reason own_request(struct scoring *s)
{
    const struct training *t = s->training;
    double now = clock_seconds(), batch_seconds = now - s->last_asked;
    char stop_file[PATH_MAX];

    s->last_asked = now;
    snprintf(stop_file, sizeof stop_file, "%s/STOP", t->folder.path);
    if (unlink(stop_file) == 0)
        return STOP_FILE;
    return training_lacks_time(t, batch_seconds) ? STOP_TIME_LIMIT : STOP_NONE;
}

/* No pair is scored twice, so an epoch ends only with the scoring. */
static bool save_is_due(const struct scoring *s)
{
    const struct config *config = s->training->job.config;
    struct interval every = config->checkpoint.every;

    if (every.is_epoch)
        return false;
    return every.steps ? s->unscored.done / config->train.batch % every.steps == 0
                       : clock_seconds() - s->last_kept >= every.seconds;
}

static bool stop_is_due(void *owner)
{
    struct scoring *s = owner;
    struct comm *comm = s->training->job.comm;
    int64_t own = comm_rank(comm) == 0 ? own_request(s) : STOP_NONE;

    s->stop =
        (enum stop_reason) - comm_min(comm, -MAX(own, stop_signalled()), "score the reference");
    if (s->stop == STOP_NONE && save_is_due(s))
        keep_margins(s);
    return s->stop != STOP_NONE;
}

/* Those that the steps still to come will read, each once, so that many epochs are no more work
 * than one. */
static sample_list samples_ahead(struct arena *arena, const struct training *t)
{
    const struct config *config = t->job.config;
    struct dataset data = t->job.dataset;
    bool **is_listed = NEW_ARRAY(arena, bool *, data.train.count);
    int64_t all = sources_samples(data.train), consumed = t->progress.samples;
    sample_list samples = {0};

    EACH (source, data.train)
        is_listed[source_index] = NEW_ARRAY(arena, bool, source_samples(&source));
    for (int64_t step = t->progress.step + 1; step <= t->control.steps && samples.count < all;
         step++) {
        phases_follow(arena, config, step, consumed, &data);
        for (int64_t i = 0; i < config->train.batch; i++) {
            struct sample sample = dataset_training_sample(&data, consumed++);
            bool *listed = &is_listed[sample.source - data.train.at][sample.index];

            if (!*listed)
                PUSH(arena, samples, sample);
            *listed = true;
        }
    }
    return samples;
}

static int find_unscored(struct training *t, struct scoring *s, struct error *err)
{
    struct arena scratch = {0};

    *s = (struct scoring){.training = t};
    if (comm_rank(t->job.comm) == 0 && t->job.config->checkpoint.keep != KEEP_NONE)
        s->name =
            arena_printf(t->job.arena, SCORING_PREFIX "%016" PRIx64 ".bin", settings_checksum(t));
    take_kept_margins(s);

    int status = reference_find_unscored(&t->job, samples_ahead(&scratch, t), &s->unscored, err);
    arena_free(&scratch);
    return status;
}

static int score(struct scoring *s, struct error *err)
{
    struct training *t = s->training;
    struct job *job = &t->job;

    s->last_kept = s->last_asked = clock_seconds();
    TRY(reference_score(job, &s->unscored, (struct interruption){stop_is_due, s}, err));
    if (s->unscored.done > 0)
        keep_margins(s);
    if (s->stop == STOP_NONE) {
        if (comm_rank(job->comm) == 0)
            PUSH(job->arena, t->attachments, margins_write(job->arena, &job->reference));
        return 0;
    }
    if (job->config->checkpoint.keep == KEEP_NONE)
        return FAIL(err, NOWHERE,
                    "stopped by %s while scoring, with nothing to resume from, as checkpoint.keep "
                    "is \"none\"",
                    stop_reason_text(s->stop));
    say(job->comm, "stopped by %s after scoring %d of %d pairs; to go on, run the same command%s",
        stop_reason_text(s->stop), s->unscored.done, s->unscored.pairs.count,
        t->fresh ? ", without --fresh" : "");
    stop_request(s->stop);
    *err = (struct error){.cause = ECANCELED};
    return -1;
}

int train_reference_resume(struct training *t, const struct stored_weights *saved,
                           struct error *err)
{
    struct job *job = &t->job;
    struct scoring s;

    if (!job->dataset.spec.is_paired)
        return 0;
    TRY(reference_restore(job, saved, err));
    if (!job->reference.model) {
        say(job->comm,
            "note: DPO starts here, so its reference is the model of %s; keep that if the run may "
            "get new pairs",
            saved->manifest.folder);
        return 0;
    }
    TRY(find_unscored(t, &s, err));
    if (s.unscored.pairs.count > 0) {
        TRY(reference_load(job, &s.unscored, err));

        /* A branch has no folder yet. */
        int status = comm_rank(job->comm) == 0 ? run_watch_lock(t, err) : 0;
        TRY(comm_agree(job->comm, status, err, "open the run folder"));
    }
    return score(&s, err);
}

int train_reference_begin(struct training *t, const struct stored_weights *start, struct error *err)
{
    struct job *job = &t->job;
    struct scoring s;

    if (!job->dataset.spec.is_paired || job->reference.model)
        return 0;
    job->reference.model = t->control.saved ? reference_checksum_as_saved(start)
                                            : reference_checksum(job->config, start);
    TRY(find_unscored(t, &s, err));
    return score(&s, err);
}
