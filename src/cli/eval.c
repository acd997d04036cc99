/* eval.c: apt-train eval. */
#include <math.h>
#include <stdio.h>

#include "cli/cli.h"
#include "job/feed.h"
#include "job/job_inputs.h"
#include "job/reference.h"
#include "ops/ops.h"
#include "report/progress.h"
#include "report/say.h"
#include "train/announce.h"
#include "weights/base.h"

/* With these PATH takes the place of model.load, so the run file need not name a model. */
static const char *const path_overrides[] = {"model.load=\"\"", "model.fresh=[]"};

/* PATH is scored as it is, with its own adapter or with none. */
static int open_path(struct invocation *call, struct config *config, struct stored_weights *weights)
{
    const struct arguments *a = &call->arguments;

    if (config->lora.load)
        PUSH(call->arena, config->notices, "PATH takes the place of lora.load too");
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
    name_list overrides = call->arguments.overrides;

    overrides.count -= call->arguments.path ? COUNT(path_overrides) : 0;
    return config_load(call->arena, call->arguments.config, overrides, config, &call->err) == 0
               ? config
               : NULL;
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

static int prepare(struct invocation *call, struct config *config, struct job *job)
{
    struct error *err = &call->err;
    struct stored_weights *weights = NULL;

    if (!config->data.valid && config->data.holdout == 0)
        return FAIL(err, config_loc(config, "data.valid"),
                    "there is nothing to score on; set data.valid or data.holdout");
    TRY(call->arguments.path
            ? invocation_fetch(call, NEED_MODEL)
            : fetch_start(&call->fetcher, NEED_MODEL, config, &call->arguments.base, err));
    TRY(comm_agree(job->comm, open_weights(call, config, &weights), err, "open the weights"));
    assert(weights);
    TRY(base_verify(job->comm, weights, NULL, err));
    /* The training data is needed only to hold out from, or to learn an alphabet from. */
    if (config->data.valid &&
        (!config->data.tokenizer || weights->tokenizer.kind != TOKENIZER_NONE))
        config->data.train = NULL;
    if (call->arguments.path) /* a run is scored on the data that it had */
        call->fetcher.recorded = weights->manifest.identity;
    TRY(fetch_data(&call->fetcher, NEED_DATA, config, err));
    job->commits = call->fetcher.commits;
    stop_catch_signals(); /* so that tokenizing leaves nothing in the cache */
    TRY(job_read_from(job, weights, err));
    stop_release_signals();
    TRY(job_compile(job, PURPOSE_SCORE, err));
    if (job->dataset.spec.is_paired)
        TRY(score_reference(call, job, weights));
    TRY(job_start(job, err));
    return job_load(job, weights, err);
}

/* Only a plain cross-entropy has a perplexity. */
static void print_score(const struct job *job, struct batch_result score, bool json)
{
    const struct graph_output *loss = graph_find_output(job->plan->graph, OUTPUT_LOSS);
    bool is_one_term = loss->parts.count == 1 && (!loss->factors || loss->factors[0] == 1);
    bool has_perplexity = is_one_term && loss_is_likelihood(loss->parts.at[0]->producer);
    double perplexity = has_perplexity ? exp(score.loss) : NAN;
    int64_t pairs = job->dataset.spec.is_paired ? feed_validation_samples(job) : 0;

    if (json) {
        printf("{\"valid_loss\": %s, \"perplexity\": %s, \"targets\": %" PRId64,
               format_json_real(score.loss).text, format_json_real(perplexity).text, score.targets);
        if (pairs)
            printf(", \"pairs\": %" PRId64, pairs);
        EACH (metric, score.metrics)
            printf(", \"valid_%s\": %s", metric.name, format_json_real(metric.value).text);
        puts("}");
        return;
    }
    printf("valid loss %.6f over %" PRId64 " %s", score.loss, pairs ? pairs : score.targets,
           pairs ? "pairs" : "targets");
    if (has_perplexity)
        printf(", perplexity %.4g", perplexity);
    EACH (metric, score.metrics)
        printf(", %s %.4g", metric.name, metric.value);
    putchar('\n');
}

static enum exit_status run(struct invocation *call)
{
    struct config config;
    struct job job = {.arena = call->arena, .comm = call->comm, .config = &config};
    enum exit_status status = EXIT_DONE;

    for (int i = 0; call->arguments.path && i < COUNT(path_overrides); i++)
        PUSH(call->arena, call->arguments.overrides, path_overrides[i]);
    if (invocation_config(call, &config) == 0 && prepare(call, &config, &job) == 0) {
        announce_job(&job);

        struct batch_result score = feed_validation(&job);
        if (comm_rank(call->comm) == 0)
            print_score(&job, score, call->arguments.json);
    } else {
        status = exit_status_of_refusal(&call->err);
    }
    job_close(&job);
    return status;
}

const struct command command_eval = {
    .name = "eval",
    .options = " config set json base ",
    .path = PATH_OPTIONAL,
    .uses_ranks = true,
    .run = run,
};
