/* sample.c: apt-train sample. The weights bring their model and tokenizer. */
#include "cli/cli.h"
#include "generate/generate.h"
#include "generate/prompt_file.h"
#include "passes/positions.h"
#include "report/say.h"
#include "rows/chat.h"
#include "weights/base.h"

enum { DEFAULT_BATCH = 16 };

/* The model was built once, so a name that is now unknown was one of its data's. Any other mistake
 * shows when it is compiled. */
static int check_inputs(struct invocation *call, const struct model_source *model, int64_t context,
                        const struct tokenizer *tokenizer)
{
    int64_t vocab = tokenizer->kind == TOKENIZER_NONE ? 1 : tokenizer_size(tokenizer);
    struct arena arena = {0};
    struct data_spec prompts = data_spec_for_tokens(&arena, MAX(context, 1), vocab);
    const char *lacked = NULL;
    struct graph *graph;
    struct error unused;

    prompts.lacked = &lacked;

    bool is_fed = model_build_plain(&arena, model, &prompts, &graph, &unused) == 0 || !lacked;
    arena_free(&arena);
    if (is_fed)
        return 0;
    return FAIL(&call->err, IN_FILE(call->arguments.path),
                "this model has the input \"%s\", which sample cannot feed, as it has only a "
                "prompt's tokens; use eval, on data with that input",
                lacked);
}

static int open_weights(struct invocation *call, struct stored_weights *weights,
                        struct model_source *model, int64_t *context)
{
    const struct arguments *a = &call->arguments;
    struct error *err = &call->err;

    TRY(invocation_fetch(call, NEED_MODEL));
    TRY(weights_open(call->arena, a->path, a->base, NOWHERE, weights, err));
    TRY(base_verify(call->comm, weights, NULL, err));
    TRY(weights_own_model(call->arena, weights, model, err));
    TRY(weights_context(call->arena, weights, context, err));
    TRY(check_inputs(call, model, *context, &weights->tokenizer));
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
static int add_prompt(struct invocation *call, const struct tokenizer *tokenizer,
                      struct document text, struct loc loc, struct generation *g)
{
    struct prompt prompt = {.loc = loc, .opens_text = call->arguments.chat || text.size == 0};
    int32_t *ids, stop = NO_TOKEN, start = tokenizer_end(tokenizer);

    text.name = loc.line ? arena_printf(call->arena, "%s:%d", loc.file, (int)loc.line) : loc.file;
    TRY(call->arguments.chat
            ? chat_encode_prompt(call->arena, tokenizer, text, &ids, &prompt.length, &stop,
                                 &call->err)
            : tokenizer_encode(call->arena, tokenizer, text, &ids, &prompt.length, &call->err));
    id_list_add(call->arena, &g->ends, stop);
    if (prompt.length == 0 && start == NO_TOKEN)
        return FAIL(&call->err, loc, "the prompt is empty; give at least one character");
    prompt.ids = prompt.length ? ids : arena_copy(call->arena, &start, 1, sizeof start);
    prompt.length = MAX(prompt.length, 1);
    PUSH(call->arena, g->prompts, prompt);
    return 0;
}

static bool print_as_it_comes(void *owner, int prompt, struct document text, bool is_last)
{
    (void)owner, (void)prompt;
    fwrite(text.text, 1, (size_t)text.size, stdout);
    if (is_last)
        putchar('\n');
    return fflush(stdout) == 0;
}

static int read_prompts(struct invocation *call, const struct tokenizer *tokenizer,
                        struct generation *g)
{
    struct prompt_file *file = NEW(call->arena, struct prompt_file);

    if (call->arguments.prompt) {
        g->write = print_as_it_comes;
        return add_prompt(call, tokenizer, text_of(call->arguments.prompt), IN_FILE("--prompt"), g);
    }
    TRY(prompt_file_read(call->arena, call->arguments.prompts, file, &call->err));
    EACH (row, file->rows)
        TRY(add_prompt(call, tokenizer, row.prompt, row.loc, g));
    g->write = prompt_file_write;
    g->owner = file;
    return 0;
}

/* Warns of each that is longer than the context. */
static int64_t longest_prompt(struct invocation *call, prompt_list prompts, int64_t context)
{
    int64_t longest = 0;

    EACH (prompt, prompts) {
        const char *where =
            prompt.loc.line ? arena_printf(call->arena, " on line %d", (int)prompt.loc.line) : "";

        if (prompt.length > context)
            say(call->comm,
                "warning: the prompt%s has %" PRId64
                " tokens, and the model sees only the last %" PRId64,
                where, prompt.length, context);
        longest = MAX(longest, prompt.length);
    }
    return longest;
}

/* Room for fewer positions than the context saves memory. Any model that cannot be cached might
 * depend on their number. */
static bool may_be_shortened(const struct model_source *model, int64_t context, int64_t vocab)
{
    struct arena arena = {0};
    struct data_spec whole = data_spec_for_tokens(&arena, context, vocab);
    struct graph *graph;
    struct error unused;
    bool may = model_build_plain(&arena, model, &whole, &graph, &unused) == 0 &&
               model_logits(graph) && positions_may_be_cached(graph, model_logits(graph));

    arena_free(&arena);
    return may;
}

static int prepare(struct invocation *call, struct config *config, struct job *job,
                   struct generation *g)
{
    const struct arguments *a = &call->arguments;
    struct arena *arena = call->arena;
    struct error *err = &call->err;
    struct stored_weights *weights = NEW(arena, struct stored_weights);
    struct setting *root;
    int64_t context;
    int storage = STORAGE_AUTO;

    if (!a->prompt == !a->prompts)
        return FAIL(err, NOWHERE,
                    "sample needs a text to continue; give --prompt TEXT or --prompts FILE%s",
                    a->prompt ? ", and not both" : "");
    if (a->prompt && a->batch)
        return FAIL(err, NOWHERE,
                    "--batch has no effect on one prompt; remove it, or give --prompts FILE");
    TRY(open_weights(call, weights, &job->model, &context));
    TRY(weights_end_ids(arena, weights, &g->ends, err));
    TRY(read_prompts(call, &weights->tokenizer, g));
    TRY(setting_parse(arena, "model = { load = \"\"; }; train = { batch = 1; };", a->path, &root,
                      err));
    TRY(config_from_tree(arena, root, config, err));
    TRY(argument_choice("type for --storage", a->storage, STORAGE_CHOICES, &storage, err));
    config->model.storage = (enum storage)storage;

    /* The last token is never read, and one position more could change a LongRoPE's factors. */
    int64_t most = longest_prompt(call, g->prompts, context) + g->most_tokens - 1;
    int64_t vocab = tokenizer_size(&weights->tokenizer);
    if (most < context && may_be_shortened(&job->model, context, vocab))
        context = most;
    job->dataset.tokenizer = weights->tokenizer;
    job->dataset.spec = data_spec_for_tokens(arena, context, vocab);
    job->weights = weights;
    job->texts = (int)MIN(g->prompts.count, a->batch ? a->batch : DEFAULT_BATCH);
    TRY(job_compile(job, PURPOSE_GENERATE, err));
    TRY(weights_check_tokenizer(weights, job->plan->graph, err));
    TRY(generation_check(job->plan->graph, g, err));
    TRY(job_start(job, err));
    TRY(weights_load(&job->executor, &weights->pieces, &job->originals, err));
    pieces_release(&weights->pieces);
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

    if (status == 0 && a->prompt && !a->chat)
        fputs(a->prompt, stdout);
    if (status == 0)
        generation_run(&job, &generation);
    job_close(&job);
    return status == 0 ? EXIT_DONE : EXIT_REFUSED;
}

const struct command command_sample = {
    .name = "sample",
    .options =
        " prompt prompts batch tokens temperature top-k top-p seed chat storage tokenizer base ",
    .path = PATH_REQUIRED,
    .run = run,
    .prints_data = true,
};
