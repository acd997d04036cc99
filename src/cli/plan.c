/* plan.c: apt-train plan. */
#include <malloc.h>
#include <unistd.h>

#include "backend/cpu/cpu.h"
#include "cli/cli.h"
#include "data/dataset.h"
#include "eval/completer.h"
#include "host/resources.h"
#include "model/vocabulary.h"
#include "plan/estimate.h"
#include "report/say.h"
#include "report/show/show.h"
#include "train/branch.h"
#include "weights/base.h"
#include "weights/file_types.h"
#include "weights/weights.h"

enum view { VIEW_PLACEMENTS, VIEW_PROGRAM, VIEW_SCHEDULE, VIEW_SUMMARY, VIEW_JSON };

static int choose_view(const struct arguments *arguments, int *view, struct error *err)
{
    *view = arguments->json ? VIEW_JSON : VIEW_SUMMARY;
    if (!arguments->ranks)
        return FAIL(err, NOWHERE, "plan needs the job's rank count; give -n RANKS");
    if (arguments->show && arguments->json)
        return FAIL(err, NOWHERE, "--show has no JSON form; give --json or --show");
    return argument_choice("view for --show", arguments->show, "placements program schedule", view,
                           err);
}

/* The weights matter only for their model and tokenizer. Like the token files they may be
 * elsewhere, and of a Hugging Face folder config.json is enough. */
static int describe_weights(struct invocation *call, struct config *config,
                            struct stored_weights **weights)
{
    const char **base = &call->arguments.base;

    *weights = NULL;
    if (fetch_start(&call->fetcher, NEED_CONFIG, config, base, &call->err) == 0 &&
        (weights_open_configured(call->arena, call->comm, config, *base, weights, &call->err) ==
             0 ||
         (*weights && (*weights)->is_hugging_face)))
        return 0;
    *weights = NULL;
    return (config->model.use || config->model.layers) && !config->lora.load ? 0 : -1;
}

static int open_parent(struct invocation *call, struct config *config,
                       struct stored_weights **parent)
{
    struct arguments *a = &call->arguments;
    struct error *err = &call->err;

    TRY(fetch_path(&call->fetcher, NEED_CONFIG, "--from", &a->from, err));
    TRY(branch_open(call->arena, call->comm, a->from, parent, err));
    TRY(fetch_for_checkpoint(&call->fetcher, NEED_CONFIG, &(*parent)->manifest, config, &a->base,
                             err));
    return base_attach_configured(call->arena, call->comm, config, a->base, *parent, err);
}

/* A folder that has only its config.json has no tokenizer either. */
static int describe_data(struct invocation *call, struct config *config,
                         const struct stored_weights *weights, struct dataset *data)
{
    TRY(fetch_data(&call->fetcher, NEED_CACHED_DATA, config, &call->err));
    if (!weights || !weights->lacks_tensors || weights->tokenizer.kind != TOKENIZER_NONE ||
        config->data.tokenizer)
        return dataset_describe(call->arena, config, weights ? &weights->tokenizer : NULL, data,
                                &call->err);
    if (config->data.add_tokens.count > 0)
        say(call->comm, "note: without the model's tokenizer, data.add_tokens is not counted");
    return dataset_describe_untokenized(call->arena, config, data, &call->err);
}

static int time_on_this_cpu(struct invocation *call, const struct config *config, struct plan *plan)
{
    int threads = resources_planned_threads(call->arena, config, plan->layout.ranks);
    struct cpu_options cpu;

    TRY(cpu_default_options(threads, &cpu, &call->err));

    struct machine machine =
        machine_of_cpu(call->arena, cpu_isa_name(cpu.isa), cpu_isa_peak_fmas(cpu.isa), threads);
    if (cpu_multiplier(cpu) == MULTIPLIER_AMX && !config->train.exact)
        machine_add_amx(call->arena, &machine);
    return plan_time_on(call->arena, plan, machine, &call->err);
}

/* Where no limit is stated, a job keeps to the memory that it finds. A GPU is taken to have the
 * usual 80 GB, and a CPU rank at most this machine's memory. */
static int make_within_memory(struct invocation *call, struct plan_request request,
                              struct plan **plan)
{
    TRY(plan_make(call->arena, &request, plan, &call->err));

    bool on_gpu = (*plan)->request.device == DEVICE_CUDA;
    int64_t assumed = on_gpu ? 79 * GIB : (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    if ((*plan)->request.memory_limit || estimate_largest_peak(*plan) <= assumed)
        return 0;
    say(call->comm, "%s %s; set train.memory or parallel.cluster",
        on_gpu ? "note: the plan takes each GPU to have"
               : "warning: no memory limit is set, and a rank needs more than this machine's",
        format_bytes(assumed).text);
    request.memory_limit = assumed;
    return on_gpu ? plan_make(call->arena, &request, plan, &call->err) : 0;
}

static int check_branch(struct invocation *call, const struct control *control)
{
    const char *jump = control_rate_jump(control);

    TRY(branch_check_steps(control, 0, &call->err));
    TRY(control_check_past(control, &call->err));
    if (jump)
        say(call->comm, "note: the learning rate will jump %s", jump);
    return 0;
}

static int plan_steps(struct invocation *call, struct control control, struct planned_run *run)
{
    name_list notices = {0};
    struct error lack;

    /* The validation data may be named only at the launch. */
    if (control_check_validation(control.config, &lack) != 0)
        say(call->comm, "warning: %s, or training will be refused", lack.message);
    TRY(budget_settle(&control, &call->err));
    if (control.saved)
        TRY(check_branch(call, &control));
    TRY(control_check(&control, &notices, &call->err));
    EACH (notice, notices)
        say(call->comm, "%s", notice);
    *run = (struct planned_run){.steps = control.steps,
                                .taken = control.saved ? control.saved->progress.step : 0,
                                .lines = control_describe(&control)};
    return 0;
}

static int plan_prompts(struct invocation *call, const struct plan *plan, struct planned_run *run)
{
    int count = plan->request.config->eval.prompts.count;
    int64_t bytes;

    if (count == 0)
        return 0;
    TRY(completer_estimate(call->arena, plan, &bytes, &call->err));
    PUSH(call->arena, run->lines,
         (struct named_text){"prompts",
                             arena_printf(call->arena,
                                          "%d, completed on rank 0's CPU, in a further %s of host "
                                          "memory",
                                          count, format_bytes(bytes).text)});
    return 0;
}

static int make_plan(struct invocation *call, struct config *config, struct plan **plan,
                     struct planned_run *run)
{
    const char *from = call->arguments.from;
    struct model_source model;
    struct dataset data;
    struct stored_weights *weights;
    const char *grown;
    struct plan_request request = {.config = config,
                                   .model = &model,
                                   .data = &data.spec,
                                   .purpose = PURPOSE_TRAIN,
                                   .ranks = (int)call->arguments.ranks,
                                   .memory_limit = config->train.memory};

    TRY(from ? open_parent(call, config, &weights) : describe_weights(call, config, &weights));
    TRY(weights_settle_model(call->arena, config, weights, &model, &call->err));
    TRY(describe_data(call, config, weights, &data));
    TRY(vocabulary_fit(call->arena, config, &data.spec, &model, &grown, &call->err));
    if (grown)
        say(call->comm, "note: %s", grown);

    const char *note = weights_note_seq_len(call->arena, weights, data.spec.seq_len);
    if (note)
        say(call->comm, "note: %s", note);
    TRY(weights_settle_adapter(call->arena, config, weights, &data.spec, &model, &call->err));
    TRY(plan_steps(call,
                   (struct control){.arena = call->arena,
                                    .config = config,
                                    .dataset = &data,
                                    .saved = from ? &weights->manifest : NULL},
                   run));
    request.stored = weights_types(weights);
    TRY(make_within_memory(call, request, plan));
    if (from)
        TRY(weights_check_shapes((*plan)->graph, &weights->pieces, &call->err));
    TRY(plan_prompts(call, *plan, run));
    return time_on_this_cpu(call, config, *plan);
}

static int show(const struct plan *plan, const struct planned_run *run, int view, struct error *err)
{
    switch (view) {
    case VIEW_PLACEMENTS:
        show_placements(stdout, plan);
        return 0;
    case VIEW_PROGRAM:
        show_program(stdout, plan);
        return 0;
    case VIEW_SCHEDULE:
        return show_schedule(stdout, plan, err);
    case VIEW_JSON:
        return show_json(stdout, plan, run, err);
    default:
        return show_summary(stdout, plan, run, err);
    }
}

/* The search builds and frees hundreds of graphs. Handing their memory back to the system each time
 * would take a fifth of its time. */
static void keep_freed_memory(void)
{
    mallopt(M_TRIM_THRESHOLD, 256 * MIB);
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
}

static enum exit_status run(struct invocation *call)
{
    struct config config;
    struct plan *plan;
    struct planned_run planned;
    int view;

    keep_freed_memory();
    if (choose_view(&call->arguments, &view, &call->err) != 0 ||
        invocation_config(call, &config) != 0 || make_plan(call, &config, &plan, &planned) != 0)
        return EXIT_REFUSED;
    EACH (notice, config.notices)
        say(call->comm, "note: %s", notice);

    name_list notices = plan_notices(call->arena, plan);
    EACH (notice, notices)
        say(call->comm, "note: %s", notice);

    const char *warning = plan_warning(call->arena, plan);
    if (warning)
        say(call->comm, "warning: %s", warning);
    if (plan->graph->most_positions && config.data.seq_len > plan->graph->most_positions)
        say(call->comm,
            "warning: dynamic RoPE is supported only within max_position_embeddings, %" PRId64
            ", which is below data.seq_len; a job with longer samples will be refused",
            plan->graph->most_positions);
    if (show(plan, &planned, view, &call->err) != 0)
        return EXIT_FAILED;
    fflush(stdout); /* finding what would fit takes further searches */
    return plan_check_memory(plan, &call->err) == 0 ? EXIT_DONE : EXIT_REFUSED;
}

const struct command command_plan = {
    .name = "plan",
    .options = " config set ranks json show from base ",
    .path = PATH_NONE,
    .run = run,
};
