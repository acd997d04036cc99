/* sample.c: apt-train sample. A checkpoint carries its model and tokenizer. */
#include "cli/cli.h"
#include "report/progress.h"
#include "runtime/generate.h"

static int open_checkpoint(struct invocation *call, struct stored_weights *weights)
{
    const char *path = call->arguments.path;

    if (!call->arguments.prompt)
        return FAIL(&call->err, NOWHERE, "sample needs a text to continue; give --prompt TEXT");
    TRY(weights_open(call->arena, path, NOWHERE, weights, &call->err));
    EACH (notice, weights->notices)
        say(call->comm, "warning: %s", notice);
    if (!weights->is_checkpoint)
        return FAIL(&call->err, IN_FILE(path),
                    "this file has no model; give a checkpoint or a run folder");
    if (weights->tokenizer.kind == TOKENIZER_NONE || !weights->manifest.seq_len)
        return FAIL(&call->err, IN_FILE(path),
                    "this model was trained without a tokenizer, so it cannot write text; train on "
                    "text, or set data.tokenizer");
    return 0;
}

static int prepare(struct invocation *call, struct config *config, struct job *job)
{
    struct arena *arena = call->arena;
    struct error *err = &call->err;
    struct stored_weights weights;
    struct setting *root;

    TRY(open_checkpoint(call, &weights));
    TRY(setting_parse(
        arena,
        arena_printf(arena, "model = { %s }; train = { batch = 1; };", weights.manifest.model),
        weights.manifest.folder, &root, err));
    TRY(config_from_tree(arena, root, config, err));
    TRY(model_source_read(arena, config, &job->model, err));
    job->dataset.tokenizer = weights.tokenizer;
    job->dataset.spec =
        data_spec_for_tokens(arena, weights.manifest.seq_len, tokenizer_size(&weights.tokenizer));
    TRY(job_compile(job, PURPOSE_GENERATE, err));
    TRY(job_start(job, err));
    return weights_load(&job->executor, &weights.pieces, err);
}

static enum exit_status run(struct invocation *call)
{
    const struct arguments *a = &call->arguments;
    struct sampling sampling = {a->temperature, a->top_k, a->top_p, a->seed};
    struct config config;
    struct job job = {call->arena, call->comm, &config};
    int status = prepare(call, &config, &job);

    if (status == 0)
        status = generate_text(&job, a->prompt, a->tokens, &sampling, stdout, &call->err);
    job_close(&job);
    return status == 0 ? EXIT_DONE : EXIT_REFUSED;
}

const struct command command_sample = {
    "sample", " prompt tokens temperature top-k top-p seed chat tokenizer ", PATH_REQUIRED, false,
    run};
