/* probe.c: a back end that stands in front of the real one, and times it. */
#include "selftest/probe.h"

#include <stdlib.h>

#include "base/clock.h"
#include "job/optimizer.h"

enum { FEWEST_PASSES = 5, MOST_PASSES = 25 };
static const double SECONDS_PER_READING = 0.15;

/* One kernel of the pass, and the gap before it, in each repeat. */
struct lap {
    struct effort effort;
    double seconds[MOST_PASSES], gap[MOST_PASSES];
};

struct stopwatch {
    struct backend front; /* first, so that a kernel can find the rest */
    const struct backend *real;
    bool waits;
    struct lap *laps;
    int lap, repeat;
    double stopped; /* clock time */
};

static double settled_clock(const struct backend *backend, bool waits)
{
    if (waits && backend->wait)
        backend->wait(backend);
    return clock_seconds();
}

static void timed_kernel(const struct backend *front, const struct call *call)
{
    struct stopwatch *watch = (struct stopwatch *)front;
    struct lap *lap = &watch->laps[watch->lap++];
    double began = settled_clock(watch->real, watch->waits);

    lap->gap[watch->repeat] = began - watch->stopped;
    backend_run(watch->real, call);
    watch->stopped = settled_clock(watch->real, watch->waits);
    lap->seconds[watch->repeat] = watch->stopped - began;
    if (lap->effort.bytes > 0)
        return;

    struct box pieces[MAX_INPUTS + MAX_OUTPUTS];
    call_pieces(call, pieces);
    lap->effort = effort_of_node(call->node, pieces);
}

static struct kernel find_timed(const struct backend *front, const struct op *op)
{
    (void)front;
    return (struct kernel){.op = op, .run = timed_kernel};
}

static void make_up_tokens(void *owner, const struct data_input *input, int64_t first_sample,
                           const struct tensor *piece)
{
    (void)owner, (void)first_sample;
    for (int64_t i = 0, count = tensor_count(piece); i < count; i++)
        ((int32_t *)piece->data)[i] = (int32_t)(i % MAX(input->limit, 1));
}

static void ignore_output(void *owner, const struct value *result, int64_t first_sample,
                          const struct tensor *piece)
{
    (void)owner, (void)result, (void)first_sample, (void)piece;
}

int probe_open(struct probe *probe, struct comm *comm, enum device device, const char *run,
               int64_t seq_len, struct error *err)
{
    *probe = (struct probe){.job = {.arena = &probe->arena, .comm = comm}};

    struct job *job = &probe->job;
    struct config *config = NEW(job->arena, struct config);
    struct setting *root;
    TRY(setting_parse(job->arena, run, "the measuring model", &root, err));
    TRY(config_from_tree(job->arena, root, config, err));
    config->train.device = device;
    job->config = config;
    job->dataset.spec = data_spec_for_tokens(job->arena, seq_len, 0);
    TRY(comm_agree(comm, model_source_read(job->arena, config, &job->model, err), err,
                   "read the measuring model"));
    TRY(job_compile(job, PURPOSE_TRAIN, err));
    TRY(job_start(job, err));
    TRY(weights_initialise(&job->executor, config->train.seed, job->resources.threads,
                           &job->originals, err));
    EACH (input, job->plan->graph->inputs)
        job->targets[input->index] = config->train.batch * seq_len;
    return 0;
}

void probe_close(struct probe *probe)
{
    job_close(&probe->job);
    arena_free(&probe->arena);
}

void probe_drop_transfers(struct probe *probe)
{
    const struct programs *programs = &probe->job.plan->programs;

    for (int p = 0; p < programs->count; p++) {
        instruction_list runs = {0};

        EACH (instruction, programs->at[p].instructions)
            if (instruction.kind == INSTRUCTION_RUN)
                PUSH(&probe->arena, runs, instruction);
        programs->at[p].instructions = runs;
    }
}

static double run_pass(struct job *job, enum pass pass, struct stopwatch *watch)
{
    int64_t samples = job->config->train.batch;
    struct batch batch = {
        .context = {.training = true, .loss_scale = 1, .samples = samples, .targets = job->targets},
        .size = {.samples = samples},
        .read_input = make_up_tokens,
        .take_output = ignore_output,
    };

    comm_min(job->comm, 0, "start a measurement");
    watch->lap = 0;

    double began = watch->stopped = clock_seconds();
    executor_run(&job->executor, pass, &batch);
    return settled_clock(watch->real, true) - began;
}

static int rising(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, rising);
    return values[count / 2];
}

static void add_lap(struct reading *reading, struct lap *lap, int repeats)
{
    struct tally *tally = &reading->by_work[lap->effort.work];

    reading->between += median(lap->gap, repeats);
    tally->kernels++;
    tally->seconds += median(lap->seconds, repeats);
    tally->amount += lap->effort.amount;
    if (tally->amount > 0)
        tally->size += (lap->effort.size - tally->size) * lap->effort.amount / tally->amount;
}

struct reading probe_read(struct probe *probe, enum pass pass, bool by_kernel)
{
    struct job *job = &probe->job;
    struct stopwatch watch = {.front = job->backend,
                              .real = &job->backend,
                              .waits = by_kernel,
                              .laps =
                                  NEW_ARRAY(job->arena, struct lap, job->plan->graph->nodes.count)};
    double totals[MOST_PASSES];

    watch.front.kernel = find_timed;
    job->executor.transfers.backend = &watch.front;

    double affordable = SECONDS_PER_READING / run_pass(job, pass, &watch);
    int64_t repeats = comm_min(job->comm, (int64_t)MIN(affordable, MOST_PASSES), "measure");
    for (; watch.repeat < MAX(repeats, FEWEST_PASSES); watch.repeat++)
        totals[watch.repeat] = run_pass(job, pass, &watch);
    job->executor.transfers.backend = &job->backend;

    struct reading reading = {.seconds = median(totals, watch.repeat)};
    for (int lap = 0; lap < watch.lap; lap++)
        add_lap(&reading, &watch.laps[lap], watch.repeat);
    return reading;
}

double probe_update(struct probe *probe)
{
    struct job *job = &probe->job;
    double seconds[FEWEST_PASSES];
    double bytes = 0;

    EACH (node, job->plan->graph->nodes)
        for (int i = 0; node->phase == PHASE_UPDATE && i < node_operand_count(node); i++)
            bytes +=
                node_operand(node, i) ? value_bytes(node_operand(node, i), (struct binding){0}) : 0;
    for (int i = 0; i < COUNT(seconds); i++) {
        comm_min(job->comm, 0, "start a measurement");

        double began = clock_seconds();
        optimizer_update(&job->executor, job->updates, 0, 1);
        seconds[i] = settled_clock(&job->backend, true) - began;
    }
    return bytes / median(seconds, COUNT(seconds));
}
