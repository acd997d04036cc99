/* sample.c: apt-train sample. The weights bring their model and tokenizer. */
#include "cli/cli.h"
#include "generate/conversation.h"
#include "generate/prompt_file.h"
#include "passes/positions.h"
#include "report/say.h"
#include "tokenizer/bpe/bpe.h"
#include "weights/base.h"

/* Keys and values for the whole of a long context would take more memory than the weights. */
enum { DEFAULT_BATCH = 16, DEFAULT_CONTEXT = 4096 };

/* What is to be written. */
struct request {
    struct generation generation;
    struct chat_history history; /* under --chat */
    int64_t context;             /* of a conversation */
    int64_t printed;             /* bytes, after the one prompt */
};

static bool is_conversation(const struct arguments *a)
{
    return a->chat && !a->prompt && !a->prompts;
}

static int check_arguments(const struct arguments *a, struct error *err)
{
    if (a->system && !a->chat)
        return FAIL(err, NOWHERE, "--system is a message of a chat; add --chat");
    if (!a->prompt == !a->prompts && !is_conversation(a))
        return FAIL(err, NOWHERE,
                    "sample needs a text to continue; give --prompt TEXT or --prompts FILE%s",
                    a->prompt ? ", and not both" : ", or --chat for a conversation");
    if (!a->prompts && a->batch)
        return FAIL(err, NOWHERE, "--batch has no effect on %s; remove it, or give --prompts FILE",
                    a->prompt ? "one prompt" : "a conversation");
    if (a->context && !is_conversation(a))
        return FAIL(err, NOWHERE,
                    "--context has no effect with a prompt; it is for a conversation");
    return 0;
}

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

static int add_prompt(struct invocation *call, const struct tokenizer *tokenizer,
                      struct document text, struct loc loc, struct request *r)
{
    struct prompt prompt = {.loc = loc, .opens_text = text.size == 0};
    int32_t *ids;

    text.name = loc.line ? arena_printf(call->arena, "%s:%d", loc.file, (int)loc.line) : loc.file;
    if (call->arguments.chat) {
        TRY(chat_history_prompt(call->arena, &r->history, text, loc, &prompt, &call->err));
    } else {
        TRY(tokenizer_encode(call->arena, tokenizer, text, &ids, &prompt.length, &call->err));
        prompt.ids = ids;
        TRY(prompt_fill(call->arena, tokenizer, &prompt, &call->err));
    }
    PUSH(call->arena, r->generation.prompts, prompt);
    return 0;
}

static bool print_as_it_comes(void *owner, int prompt, struct document text, bool is_last)
{
    struct request *r = owner;

    (void)prompt;
    r->printed += text.size;
    fwrite(text.text, 1, (size_t)text.size, stdout);
    if (is_last)
        putchar('\n');
    return fflush(stdout) == 0;
}

static int read_prompts(struct invocation *call, const struct tokenizer *tokenizer,
                        struct request *r)
{
    struct prompt_file *file = NEW(call->arena, struct prompt_file);
    struct generation *g = &r->generation;

    if (call->arguments.prompt) {
        g->write = print_as_it_comes;
        g->owner = r;
        return add_prompt(call, tokenizer, text_of(call->arguments.prompt), IN_FILE("--prompt"), r);
    }
    TRY(prompt_file_read(call->arena, call->arguments.prompts, file, &call->err));
    EACH (row, file->rows)
        TRY(add_prompt(call, tokenizer, row.prompt, row.loc, r));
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

/* *most becomes the positions that any text may reach. */
static int read_request(struct invocation *call, const struct tokenizer *tokenizer, int64_t context,
                        struct request *r, int64_t *most)
{
    const struct arguments *a = &call->arguments;

    if (a->chat) {
        TRY(chat_history_open(call->arena, tokenizer, a->system, &r->history, &call->err));
        id_list_add(call->arena, &r->generation.ends, r->history.chat.plain.closing);
    }
    if (a->context > context)
        return FAIL(&call->err, IN_FILE("--context"), "this model sees at most %" PRId64 " tokens",
                    context);
    if (is_conversation(a)) {
        *most = r->context =
            a->context ? a->context : MIN(context, MAX(DEFAULT_CONTEXT, 2 * a->tokens));
        return 0;
    }
    TRY(read_prompts(call, tokenizer, r));
    /* The last token is never read, and one position more could change a LongRoPE's factors. */
    *most = longest_prompt(call, r->generation.prompts, context) + a->tokens - 1;
    return 0;
}

static int prepare(struct invocation *call, struct config *config, struct job *job,
                   struct request *r)
{
    const struct arguments *a = &call->arguments;
    struct arena *arena = call->arena;
    struct error *err = &call->err;
    struct generation *g = &r->generation;
    struct stored_weights *weights = NEW(arena, struct stored_weights);
    struct setting *root;
    int64_t context, most;
    int storage = STORAGE_AUTO;

    TRY(check_arguments(a, err));
    TRY(open_weights(call, weights, &job->model, &context));
    TRY(weights_end_ids(arena, weights, &g->ends, err));
    TRY(read_request(call, &weights->tokenizer, context, r, &most));
    TRY(setting_parse(arena, "model = { load = \"\"; }; train = { batch = 1; };", a->path, &root,
                      err));
    TRY(config_from_tree(arena, root, config, err));
    TRY(argument_choice("type for --storage", a->storage, STORAGE_CHOICES, &storage, err));
    config->model.storage = (enum storage)storage;

    int64_t vocab = tokenizer_size(&weights->tokenizer);
    if (most < context && may_be_shortened(&job->model, context, vocab))
        context = most;
    job->dataset.tokenizer = weights->tokenizer;
    job->dataset.spec = data_spec_for_tokens(arena, context, vocab);
    job->weights = weights;
    job->texts = (int)MIN(MAX(g->prompts.count, 1), a->batch ? a->batch : DEFAULT_BATCH);
    TRY(job_compile(job, PURPOSE_GENERATE, err));
    TRY(weights_check_tokenizer(weights, job->plan->graph, err));
    TRY(generation_check(job->plan->graph, g, err));
    TRY(job_start(job, err));
    TRY(weights_load(&job->executor, &weights->pieces, &job->originals, err));
    pieces_release(&weights->pieces);
    return 0;
}

static bool has_template(const struct tokenizer *tokenizer)
{
    return tokenizer->bpe && tokenizer->bpe->chat_template.text;
}

static enum exit_status run(struct invocation *call)
{
    const struct arguments *a = &call->arguments;
    struct request request = {
        .generation.most_tokens = a->tokens,
        .generation.sampling = {
            .temperature = a->temperature, .top_k = a->top_k, .top_p = a->top_p, .seed = a->seed}};
    struct config config;
    struct job job = {.arena = call->arena, .comm = call->comm, .config = &config};
    int status = prepare(call, &config, &job, &request);

    if (status == 0 && a->prompt && !a->chat)
        fputs(a->prompt, stdout);
    if (status == 0 && is_conversation(a))
        status = conversation_run(&job, request.generation, &request.history, request.context,
                                  &call->err);
    else if (status == 0)
        generation_run(&job, &request.generation);
    if (status == 0 && a->prompt && !a->chat && request.printed == 0 &&
        has_template(&job.dataset.tokenizer))
        say(call->comm, "note: the model ended the text at once; to give it the prompt as a "
                        "user's message, add --chat");
    job_close(&job);
    return status == 0 ? EXIT_DONE : EXIT_REFUSED;
}

const struct command command_sample = {
    .name = "sample",
    .options =
        " prompt prompts batch tokens temperature top-k top-p seed chat system context storage "
        "tokenizer base ",
    .path = PATH_REQUIRED,
    .operand_advice = "a text follows --prompt, in quotes",
    .run = run,
    .prints_data = true,
};
