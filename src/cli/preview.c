/* preview.c: apt-train preview. It sets up a run as far as its data, and builds no model. */
#include "cli/cli.h"
#include "data/phases.h"
#include "job/job_data.h"
#include "report/say.h"
#include "report/show/show_sample.h"
#include "train/branch.h"
#include "train/train_mix.h"

/* Only their tokenizer is used, so a Hugging Face folder may lack its tensors. */
static int open_weights(struct invocation *call, struct config *config,
                        struct stored_weights **weights)
{
    struct arguments *a = &call->arguments;
    struct error *err = &call->err;

    if (a->from) {
        TRY(fetch_path(&call->fetcher, NEED_CONFIG, "--from", &a->from, err));
        TRY(branch_open(call->arena, call->comm, a->from, weights, err));
        call->fetcher.recorded = (*weights)->manifest.identity;
        return 0;
    }
    TRY(fetch_start(&call->fetcher, NEED_MODEL, config, &a->base, err));
    if (weights_open_configured(call->arena, call->comm, config, a->base, weights, err) == 0)
        return 0;
    return *weights && (*weights)->lacks_tensors ? 0 : -1;
}

static int open_data(struct invocation *call, struct config *config, struct training *t)
{
    struct error *err = &call->err;
    struct stored_weights *weights = NULL;

    if (!config->data.train)
        return FAIL(err, config_loc(config, "data.train"), "data.train is missing; name a file");
    TRY(open_weights(call, config, &weights));
    TRY(fetch_data(&call->fetcher, NEED_DATA, config, err));
    stop_catch_signals(); /* so that tokenizing leaves nothing in the cache */
    TRY(job_open_data(&t->job, weights ? &weights->tokenizer : NULL, err));
    stop_release_signals();
    t->branches = call->arguments.from && weights;
    t->control = (struct control){.arena = call->arena,
                                  .config = config,
                                  .dataset = &t->job.dataset,
                                  .saved = t->branches ? &weights->manifest : NULL};
    if (t->branches) {
        t->progress = weights->manifest.progress;
        TRY(dataset_fingerprint(&t->job.dataset, err));
    }
    TRY(budget_settle(&t->control, err));
    return train_mix_settle(t, t->control.saved, err);
}

static int check_step(const struct training *t, int64_t step, struct error *err)
{
    if (step <= t->progress.step)
        return FAIL(err, IN_FILE("--step"),
                    "the checkpoint is of step %" PRId64 "; give a later step, or an earlier one "
                    "to --from",
                    t->progress.step);
    if (t->control.steps && step > t->control.steps)
        return FAIL(err, IN_FILE("--step"), "the run ends with step %" PRId64 "; raise %s",
                    t->control.steps, config_budget_key(t->job.config));
    if (control_skips(&t->control, step))
        say(t->job.comm, "note: train.skip names step %" PRId64 ", so it makes no update", step);
    return 0;
}

static int64_t samples_before(const struct training *t, int64_t step)
{
    return t->progress.samples + (step - 1 - t->progress.step) * t->job.config->train.batch;
}

static int show_step(struct training *t, int64_t step, bool json, struct error *err)
{
    struct job *job = &t->job;
    int64_t batch = job->config->train.batch;

    EACH (phase, job->config->data.parsed_phases)
        if (phase.from > t->progress.step && phase.from <= step)
            phases_follow(job->arena, job->config, phase.from, samples_before(t, phase.from),
                          &job->dataset);
    for (int64_t i = 0; i < batch; i++) {
        struct sample sample = dataset_training_sample(&job->dataset, samples_before(t, step) + i);
        struct label title;

        snprintf(title.text, sizeof title.text,
                 "%sstep %" PRId64 ", sample %" PRId64 " of %" PRId64, i ? "\n" : "", step, i + 1,
                 batch);
        TRY(json ? show_sample_json(stdout, &job->dataset, sample, err)
                 : show_sample(stdout, &job->dataset, sample, title.text, err));
    }
    return 0;
}

static enum exit_status run(struct invocation *call)
{
    const struct arguments *a = &call->arguments;
    struct config config;
    struct training t = {.job = {.arena = call->arena, .comm = call->comm, .config = &config}};

    if (invocation_config(call, &config) != 0 || open_data(call, &config, &t) != 0)
        return exit_status_of_refusal(&call->err);

    int64_t step = a->step ? a->step : t.progress.step + 1;
    if (check_step(&t, step, &call->err) != 0)
        return EXIT_REFUSED;
    return show_step(&t, step, a->json, &call->err) == 0 ? EXIT_DONE : EXIT_FAILED;
}

const struct command command_preview = {
    .name = "preview",
    .options = " config set step json from base ",
    .path = PATH_NONE,
    .run = run,
};
