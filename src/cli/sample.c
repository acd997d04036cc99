/* sample.c: apt-train sample. The weights bring their model and tokenizer. */
#include "cli/cli.h"
#include "generate/generate.h"
#include "report/say.h"
#include "rows/chat.h"

static int open_weights(struct invocation *call, struct stored_weights *weights,
                        struct model_source *model, int64_t *context)
{
    const struct arguments *a = &call->arguments;
    struct error *err = &call->err;

    TRY(weights_open(call->arena, a->path, NOWHERE, weights, err));
    TRY(weights_own_model(call->arena, weights, model, err));
    TRY(weights_context(call->arena, weights, context, err));
    if (!*context)
        return FAIL(err, IN_FILE(a->path),
                    "this model was not trained on tokens, so it cannot write text");
    if (a->tokenizer)
        TRY(weights_replace_tokenizer(call->arena, a->tokenizer, weights, err));
    EACH (notice, weights->notices)
        say(call->comm, "warning: %s", notice);
    if (weights->note)
        say(call->comm, "note: %s", weights->note);
    if (weights->tokenizer.kind == TOKENIZER_NONE)
        return FAIL(err, IN_FILE(a->path),
                    "this model comes without a tokenizer, so it cannot write text; give "
                    "--tokenizer PATH");
    return 0;
}

/* With an empty prompt, the token that stands between documents starts one. */
static int encode_prompt(struct invocation *call, const struct stored_weights *weights,
                         struct generation *g)
{
    const struct arguments *a = &call->arguments;
    const struct tokenizer *tokenizer = &weights->tokenizer;
    struct document prompt = {
        .name = "--prompt", .text = a->prompt, .size = (int64_t)strlen(a->prompt)};
    int32_t *ids, stop = NO_TOKEN, start = tokenizer_end(tokenizer);

    TRY(weights_end_ids(call->arena, weights, &g->ends, &call->err));
    TRY(a->chat ? chat_encode_prompt(call->arena, tokenizer, prompt, &ids, &g->prompt_length, &stop,
                                     &call->err)
                : tokenizer_encode(call->arena, tokenizer, prompt, &ids, &g->prompt_length,
                                   &call->err));
    id_list_add(call->arena, &g->ends, stop);
    g->prompt = ids;
    g->echo = a->chat ? "" : a->prompt;
    if (g->prompt_length)
        return 0;
    if (start == NO_TOKEN)
        return FAIL(&call->err, IN_FILE("--prompt"),
                    "the prompt is empty; give at least one character");
    g->prompt = arena_copy(call->arena, &start, 1, sizeof start);
    g->prompt_length = 1;
    return 0;
}

static int prepare(struct invocation *call, struct config *config, struct job *job,
                   struct generation *g)
{
    struct arena *arena = call->arena;
    struct error *err = &call->err;
    struct stored_weights weights;
    struct setting *root;
    int64_t context;

    if (!call->arguments.prompt)
        return FAIL(err, NOWHERE, "sample needs a text to continue; give --prompt TEXT");
    TRY(open_weights(call, &weights, &job->model, &context));
    TRY(encode_prompt(call, &weights, g));
    if (g->prompt_length > context)
        say(call->comm,
            "warning: the prompt has %" PRId64 " tokens, and the model sees only the last %" PRId64,
            g->prompt_length, context);
    TRY(setting_parse(arena, "model = { load = \"\"; }; train = { batch = 1; };",
                      call->arguments.path, &root, err));
    TRY(config_from_tree(arena, root, config, err));
    job->dataset.tokenizer = weights.tokenizer;
    job->dataset.spec = data_spec_for_tokens(arena, MIN(context, g->prompt_length + g->most_tokens),
                                             tokenizer_size(&weights.tokenizer));
    TRY(job_compile(job, PURPOSE_GENERATE, err));
    TRY(weights_check_tokenizer(&weights, job->plan->graph, err));
    TRY(job_start(job, err));
    TRY(weights_load(&job->executor, &weights.pieces, &job->originals, err));
    pieces_release(&weights.pieces);
    return 0;
}

static enum exit_status run(struct invocation *call)
{
    const struct arguments *a = &call->arguments;
    struct generation generation = {
        .most_tokens = a->tokens,
        .sampling = {
            .temperature = a->temperature, .top_k = a->top_k, .top_p = a->top_p, .seed = a->seed}};
    struct config config;
    struct job job = {.arena = call->arena, .comm = call->comm, .config = &config};
    int status = prepare(call, &config, &job, &generation);

    if (status == 0)
        status = generate_text(&job, &generation, stdout, &call->err);
    job_close(&job);
    return status == 0 ? EXIT_DONE : EXIT_REFUSED;
}

const struct command command_sample = {
    .name = "sample",
    .options = " prompt tokens temperature top-k top-p seed chat tokenizer ",
    .path = PATH_REQUIRED,
    .run = run,
    .prints_data = true,
};
