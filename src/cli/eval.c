/* eval.c: apt-train eval. */
#include <stdio.h>

#include "cli/cli.h"
#include "eval/results.h"
#include "eval/run_settings.h"
#include "job/exact_sums.h"
#include "job/job_inputs.h"
#include "job/reference.h"
#include "report/say.h"
#include "sources/source_rows.h"
#include "train/announce.h"
#include "weights/base.h"

enum { SAMPLES_PER_RANK = 16, EXACT_BATCH = 64, LONGEST_DEFAULT_SEQ_LEN = 2048 };

/* Under train.exact the layout has no say, as the batch decides how examples are packed. */
static int64_t default_batch(const struct invocation *call, const struct setting *root)
{
    const struct setting *exact = setting_find(root, "train.exact");
    const struct setting *micro_batches = setting_find(root, "train.micro_batches");

    if (exact && exact->integer)
        return EXACT_BATCH;
    return MAX((int64_t)SAMPLES_PER_RANK * comm_size(call->comm),
               micro_batches ? MIN(micro_batches->integer, MOST_MICRO_BATCHES) : 0);
}

/* The run file's, or else those of PATH's run; then -s. With `replaces_model`, PATH takes the place
 * of model.load, so they need not name a model. */
static int load_settings(struct invocation *call, bool replaces_model, struct config *config)
{
    const struct arguments *a = &call->arguments;
    struct arena *arena = call->arena;
    struct error *err = &call->err;
    struct setting *root;

    if (!a->config && !a->path)
        return FAIL(err, NOWHERE, "eval needs a PATH, or a run file with -c FILE");
    TRY(a->config ? setting_read_extended(arena, a->config, &root, err)
                  : run_settings_read(arena, a->path, a->overrides, &root, err));
    EACH (assignment, a->overrides)
        TRY(setting_override(arena, root, assignment, err));
    if (replaces_model) {
        TRY(setting_override(arena, root, "model.load=\"\"", err));
        TRY(setting_override(arena, root, "model.fresh=[]", err));
    }

    int64_t batch = default_batch(call, root);
    if (!setting_find(root, "train.batch"))
        TRY(setting_override(arena, root, arena_printf(arena, "train.batch=%" PRId64, batch), err));
    return config_from_tree(arena, root, config, err);
}

/* PATH is scored as it is, with its own adapter or with none. */
static int open_path(struct invocation *call, struct config *config, struct stored_weights *weights)
{
    const struct arguments *a = &call->arguments;

    if (config->lora.load)
        PUSH(call->arena, config->notices, "PATH takes the place of lora.load too");
    if (overrides_give(call->arena, a->overrides, "model.load") &&
        config->objective.type != OBJECTIVE_DPO)
        PUSH(call->arena, config->notices,
             "PATH is scored, and not model.load; to score that model, give it as PATH, with -c "
             "FILE");
    config->lora = (struct lora_config){0};
    return weights_open_together(call->arena, call->comm, a->path, a->base, NOWHERE, weights,
                                 &call->err);
}

static int open_weights(struct invocation *call, struct config *config,
                        struct stored_weights **weights)
{
    if (call->arguments.path) {
        *weights = NEW(call->arena, struct stored_weights);
        return open_path(call, config, *weights);
    }
    TRY(weights_open_configured(call->arena, call->comm, config, call->arguments.base, weights,
                                &call->err));
    if (!*weights)
        return FAIL(&call->err, NOWHERE, "eval needs weights; give a PATH, or set model.load");
    return 0;
}

/* As they were before PATH took the model's place; NULL if they then name no model. */
static const struct config *written_settings(struct invocation *call)
{
    struct config *config = NEW(call->arena, struct config);

    return load_settings(call, false, config) == 0 ? config : NULL;
}

/* DPO's margins come from the checkpoint that PATH names, and else from the starting model. */
static int score_reference(struct invocation *call, struct job *job,
                           const struct stored_weights *weights)
{
    struct error *err = &call->err;
    struct unscored unscored;

    if (call->arguments.path)
        TRY(reference_restore(job, weights, err));
    else
        say(job->comm, "note: the starting model is its own reference, so its rewards are 0; give "
                       "a tuned model as PATH");
    TRY(reference_find_unscored(job, (sample_list){0}, &unscored, err));
    return reference_score_apart(job, written_settings(call), &unscored, err);
}

static bool all_have_questions(const struct config *config, source_list sources)
{
    EACH (source, sources)
        EACH (file, source.files)
            if (!file_has_questions(&file, config))
                return false;
    return sources.count > 0;
}

/* What the settings leave open, or have only for training. A holdout of documents is a part of
 * their stream, and no set of rows. */
static int settle_data(struct invocation *call, const struct stored_weights *weights,
                       struct config *config)
{
    struct dataset data = {0};
    int64_t context;

    config->eval.listing = !call->arguments.rows ? LISTING_QUESTIONS
                           : config->data.valid  ? LISTING_DOCUMENTS
                                                 : LISTING_EXAMPLES;
    if (config->data.valid)
        TRY(valid_sets_list(call->arena, config, &data, &call->err));
    if (config->objective.type == OBJECTIVE_DPO && all_have_questions(config, data.valid))
        config->objective.type = OBJECTIVE_MODEL;
    if (config->data.seq_len || !data.valid.count ||
        data.valid.at->files.at->format == FORMAT_TENSORS)
        return 0;
    TRY(weights_context(call->arena, weights, &context, &call->err));
    config->data.seq_len = weights->manifest.seq_len ? weights->manifest.seq_len
                                                     : MIN(context, LONGEST_DEFAULT_SEQ_LEN);
    return 0;
}

static bool has_questions(const struct dataset *data)
{
    EACH (source, data->valid)
        if (source.files.at->has_questions)
            return true;
    return false;
}

static int prepare(struct invocation *call, struct config *config, struct job *job)
{
    struct error *err = &call->err;
    struct stored_weights *weights = NULL;

    TRY(call->arguments.path
            ? invocation_fetch(call, NEED_MODEL)
            : fetch_start(&call->fetcher, NEED_MODEL, config, &call->arguments.base, err));
    TRY(comm_agree(job->comm, open_weights(call, config, &weights), err, "open the weights"));
    assert(weights);
    if (!config->data.valid && config->data.holdout == 0)
        return FAIL(
            err, config_loc(config, "data.valid"), "there is nothing to score on; set data.valid%s",
            call->arguments.config ? " or data.holdout" : " with -s, or give a run file with -c");
    TRY(base_verify(job->comm, weights, NULL, err));
    /* The training data is needed only to hold out from, or to learn an alphabet from. */
    if (config->data.valid &&
        (!config->data.tokenizer || weights->tokenizer.kind != TOKENIZER_NONE))
        config->data.train = NULL;
    if (call->arguments.path) /* a run is scored on the data that it had */
        call->fetcher.recorded = weights->manifest.identity;
    TRY(fetch_data(&call->fetcher, NEED_DATA, config, err));
    job->commits = call->fetcher.commits;
    TRY(comm_agree(job->comm, settle_data(call, weights, config), err, "open the data"));
    stop_catch_signals(); /* so that tokenizing leaves nothing in the cache */
    TRY(job_read_from(job, weights, err));
    stop_release_signals();
    job->dataset.spec.scores_rows = call->arguments.rows || has_questions(&job->dataset);
    TRY(job_compile(job, PURPOSE_SCORE, err));
    if (job->dataset.spec.is_paired)
        TRY(score_reference(call, job, weights));
    TRY(job_start(job, err));
    return job_load(job, weights, err);
}

static bool read_has_failed(void *job)
{
    struct error told_later;

    return feed_check(job, &told_later) != 0;
}

static void pass_over_row(const struct scored_row *row)
{
    (void)row;
}

/* With --rows, the standard output has only those. */
static int score(struct invocation *call, struct job *job)
{
    const struct arguments *a = &call->arguments;
    bool prints = comm_rank(call->comm) == 0;
    struct validation_request request = {.selections = validation_select(job),
                                         .interruption = {read_has_failed, job}};
    struct validation validation;

    if (a->rows)
        request.take_row = prints ? results_print_row : pass_over_row;
    if (!validation_run(job, request, &validation)) {
        TRY(feed_check(job, &call->err));
        return exact_sums_check(job, "in the validation", &call->err);
    }
    if (prints && a->json && !a->rows) {
        results_print_json(job, validation);
        return 0;
    }

    name_list lines = results_describe(job, validation);
    fflush(stdout);
    EACH (line, lines)
        if (a->rows)
            say(call->comm, "%s", line);
        else if (prints)
            puts(line);
    return 0;
}

static enum exit_status run(struct invocation *call)
{
    struct config config = {0};
    struct job job = {.arena = call->arena, .comm = call->comm, .config = &config};
    int loaded = load_settings(call, call->arguments.path != NULL, &config);
    enum exit_status status;

    if (invocation_agree_on_config(call, loaded, &config) == 0 &&
        prepare(call, &config, &job) == 0) {
        announce_job(&job);
        status = score(call, &job) == 0 ? EXIT_DONE : EXIT_FAILED;
    } else {
        status = exit_status_of_refusal(&call->err);
    }
    job_close(&job);
    return status;
}

const struct command command_eval = {
    .name = "eval",
    .options = " config set json rows base ",
    .path = PATH_OPTIONAL,
    .operand_advice = "it scores one PATH, and data follows -s data.valid=",
    .uses_ranks = true,
    .run = run,
};
