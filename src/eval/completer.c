/* completer.c: the second job, its prompts, and the other ranks' wait for it. */
#include "eval/completer.h"

#include "eval/weight_copy.h"
#include "plan/estimate.h"
#include "rows/chat.h"

enum { MOST_TEXTS = 8 }; /* that are generated together */

static int make_plan(struct arena *arena, const struct plan *training, struct plan **plan,
                     struct error *err)
{
    const struct data_spec *data = training->request.data;
    struct loc loc = config_loc(training->request.config, "eval.prompts");
    struct config *config = NEW(arena, struct config);
    struct setting *root;

    if (!graph_input(training->graph, INPUT_TOKENS))
        return FAIL(err, loc, "eval.prompts needs a model of text, and the data is tensors");
    TRY(setting_parse(arena, "model = { load = \"\"; }; train = { batch = 1; device = \"cpu\"; };",
                      "eval.prompts", &root, err));
    TRY(config_from_tree(arena, root, config, err));

    struct data_spec prompts = data_spec_for_tokens(arena, data->seq_len, data->vocab);
    struct plan_request request = {.config = config,
                                   .model = training->request.model,
                                   .data = &prompts,
                                   .stored = weight_copy_types(training->graph),
                                   .purpose = PURPOSE_GENERATE,
                                   .ranks = 1,
                                   .device = DEVICE_CPU};
    if (plan_make(arena, &request, plan, err) != 0)
        return FAIL(err, loc, "eval.prompts cannot be completed: %s", err->message);
    return 0;
}

int completer_estimate(struct arena *arena, const struct plan *training, int64_t *bytes,
                       struct error *err)
{
    struct plan *plan;

    TRY(make_plan(arena, training, &plan, err));
    *bytes = estimate_largest_peak(plan) - estimate_overhead_bytes(plan, 0);
    return 0;
}

/* The node's other ranks are taken to need as much as this one. */
static int check_memory(const struct job *training, const struct memplan *memplan,
                        struct error *err)
{
    bool on_cpu = training->resources.devices.card == NO_CARD;
    int64_t room =
        comm_node_size(training->comm) *
        (training->resources.host_memory - (on_cpu ? estimate_peak_bytes(training->memplan) : 0));

    if (memplan->total_bytes <= room)
        return 0;
    return FAIL(err, config_loc(training->config, "eval.prompts"),
                "eval.prompts takes a copy of the model on rank 0, which is %s, and its node has "
                "%s of host memory to spare; ask for more, or remove the key",
                format_bytes(memplan->total_bytes).text, format_bytes(MAX(room, 0)).text);
}

static int add_prompt(const struct job *training, const struct setting *setting,
                      struct generation *g, struct error *err)
{
    struct arena *arena = training->arena;
    const struct tokenizer *tokenizer = &training->dataset.tokenizer;
    struct document text = text_of(setting->text);
    struct prompt prompt = {.loc = setting->loc,
                            .opens_text = dataset_has_chats(&training->dataset)};
    int32_t *ids, stop = NO_TOKEN;

    text.name = "eval.prompts";
    TRY(prompt.opens_text
            ? chat_encode_prompt(arena, tokenizer, text, &ids, &prompt.length, &stop, err)
            : tokenizer_encode(arena, tokenizer, text, &ids, &prompt.length, err));
    if (prompt.length > training->dataset.spec.seq_len)
        return FAIL(err, setting->loc,
                    "prompt %d of eval.prompts has %" PRId64
                    " tokens; shorten it to data.seq_len, %" PRId64,
                    g->prompts.count + 1, prompt.length, training->dataset.spec.seq_len);
    id_list_add(arena, &g->ends, stop);
    prompt.ids = ids;
    TRY(prompt_fill(arena, tokenizer, &prompt, err));
    PUSH(arena, g->prompts, prompt);
    return 0;
}

static int read_prompts(const struct job *training, struct generation *g, struct error *err)
{
    const struct tokenizer *tokenizer = &training->dataset.tokenizer;

    if (tokenizer->kind == TOKENIZER_NONE)
        return FAIL(err, config_loc(training->config, "eval.prompts"),
                    "eval.prompts needs a tokenizer, and the data has none; set data.tokenizer");
    if (training->weights)
        TRY(weights_end_ids(training->arena, training->weights, &g->ends, err));
    id_list_add(training->arena, &g->ends, tokenizer_end(tokenizer));
    EACH (setting, training->config->eval.prompts)
        TRY(add_prompt(training, setting, g, err));
    return 0;
}

static int open_own(struct completer *c, const struct job *training, struct error *err)
{
    struct arena *arena = training->arena;
    struct job *job = &c->job;

    *job = (struct job){.arena = arena,
                        .comm = comm_alone(arena),
                        .dataset.tokenizer = training->dataset.tokenizer,
                        .texts = MIN(training->config->eval.prompts.count, MOST_TEXTS)};
    c->generation = (struct generation){.most_tokens = training->config->eval.tokens,
                                        .sampling = {.temperature = 0, .top_p = 1}};
    TRY(make_plan(arena, training->plan, &job->plan, err));
    TRY(read_prompts(training, &c->generation, err));
    if (generation_check(job->plan->graph, &c->generation, err) != 0)
        return FAIL(err, config_loc(training->config, "eval.prompts"),
                    "eval.prompts cannot be completed: %s", err->message);
    job->config = job->plan->request.config;
    job->dataset.spec = *job->plan->request.data;
    job->memplan = memplan_build(arena, job->plan, layout_coords(&job->plan->layout, 0));
    TRY(memplan_verify(job->memplan, err));
    TRY(check_memory(training, job->memplan, err));
    TRY(resources_find(arena, job->comm, job->config, &job->resources, err));
    job->resources.threads = training->resources.threads;
    return job_start(job, err);
}

int completer_open(struct completer *c, const struct job *training, struct error *err)
{
    if (training->config->eval.prompts.count == 0)
        return 0;
    return comm_agree(training->comm,
                      comm_rank(training->comm) == 0 ? open_own(c, training, err) : 0, err,
                      "prepare eval.prompts");
}

struct completing {
    struct completer *completer;
    struct comm *comm;
    struct interruption interruption;
    bool is_interrupted;
};

/* Collective. The ranks meet after each token, so that no wait outlasts train.timeout. */
static bool goes_on(struct completing *c, bool is_done)
{
    if (comm_min(c->comm, is_done, "complete eval.prompts"))
        return false;
    c->is_interrupted = c->interruption.is_due(c->interruption.owner);
    return !c->is_interrupted;
}

static bool keep_text(void *owner, int prompt, struct document text, bool is_last)
{
    struct completing *c = owner;

    (void)is_last;
    if (text.size > 0)
        bytes_add(&c->completer->arena, &c->completer->texts[prompt], text.text, text.size);
    return goes_on(c, false);
}

bool completer_run(struct completer *completer, const struct job *training,
                   struct interruption interruption)
{
    struct completing c = {
        .completer = completer, .comm = training->comm, .interruption = interruption};
    int count = training->config->eval.prompts.count;

    if (count == 0)
        return true;
    weight_copy(training, &completer->job, !completer->has_frozen);
    completer->has_frozen = true;
    if (comm_rank(c.comm) == 0) {
        struct generation generation = completer->generation;

        arena_free(&completer->arena);
        completer->texts = NEW_ARRAY(&completer->arena, byte_list, count);
        generation.write = keep_text;
        generation.owner = &c;
        generation_run(&completer->job, &generation);
    }
    while (!c.is_interrupted && goes_on(&c, true))
        continue;
    return !c.is_interrupted;
}

void completer_close(struct completer *completer)
{
    job_close(&completer->job);
    arena_free(&completer->arena);
}
