/* measure.c: times ever wider transformers for the rates, and all-reduces for the wires. */
#include "selftest/measure.h"

#include "backend/cuda/cuda.h"
#include "ops/ops.h"
#include "parallel/reshard.h"
#include "parallel/route.h"
#include "selftest/probe.h"

enum { NARROWEST = 32, WIDEST = 4096, FEWEST_ROWS = 512 };
static const double LONG_ENOUGH = 0.04; /* seconds for a pass, after which none is made wider */

struct meter {
    struct arena *arena;
    struct comm *comm;
    enum device device;
    struct machine *machine;
    double empty_kernel; /* seconds that the stopwatch shows for one with next to no work */
    struct probe probe;
    struct error *err;
};

/* Each rank has its own samples, and keeps its gradients, so the links take no time. */
static int open_transformer(struct meter *m, int64_t width, int64_t rows, enum dtype dtype)
{
    static const char *const amp[] = {
        [DTYPE_F32] = "",
        [DTYPE_BF16] = "level = \"O2\";",
        [DTYPE_F16] = "level = \"O2\"; dtype = \"fp16\";",
    };
    int64_t head_size = width >= 2048 ? 128 : width >= 256 ? 64 : MIN(width, 32);
    int ranks = comm_size(m->comm);
    const char *run = arena_printf(
        m->arena,
        "model = { use = \"gpt2\"; vars = { vocab = \"width\"; context = \"width\"; depth = 2;"
        "  width = %" PRId64 "; heads = %" PRId64 "; }; };"
        "train = { batch = %" PRId64 "; micro_batches = 1; steps = 1; };"
        "parallel = { dp = %d; zero = 0; }; amp = { %s };",
        width, width / head_size, ranks * rows / width, ranks, amp[dtype]);

    probe_close(&m->probe);
    TRY(probe_open(&m->probe, m->comm, m->device, run, width, m->err));
    probe_drop_transfers(&m->probe);
    return 0;
}

static struct tally all_kernels(const struct reading *reading)
{
    struct tally all = {0};

    for (int work = 0; work < WORKS; work++) {
        all.kernels += reading->by_work[work].kernels;
        all.seconds += reading->by_work[work].seconds;
    }
    return all;
}

static int measure_rank(struct meter *m)
{
    const struct job *job = &m->probe.job;
    struct card card = {0};

    TRY(open_transformer(m, 4, 4, DTYPE_F32));
    m->device = job->resources.device;

    int index = job->resources.devices.card;
    TRY(comm_agree(m->comm, index == NO_CARD ? 0 : cuda_describe_card(index, &card, m->err), m->err,
                   "measure"));

    struct reading untimed = probe_read(&m->probe, PASS_FORWARD, false);
    struct reading timed = probe_read(&m->probe, PASS_FORWARD, true);
    m->empty_kernel = all_kernels(&timed).seconds / all_kernels(&timed).kernels;
    *m->machine = (struct machine){
        .name = arena_printf(m->arena, "%d x %s", comm_size(m->comm), job->backend.description),
        .device = m->device,
        .measured = true,
        .capability = card.capability,
        .ranks_per_node = comm_node_size(m->comm),
        .threads = m->device == DEVICE_CPU ? job->resources.threads : 0,
        .memory = job->resources.memory,
        .launch = untimed.seconds / all_kernels(&untimed).kernels,
        .node = machine_built_in(m->device)->node,
        .network = machine_built_in(m->device)->network,
    };
    return 0;
}

static void add_point(struct curve *curve, struct tally tally, double empty_kernel)
{
    double seconds = MAX(tally.seconds - tally.kernels * empty_kernel, tally.seconds / 4);

    if (!curve->count || tally.size > curve->at[curve->count - 1].size + 1)
        curve->at[curve->count++] = (struct point){tally.size, tally.amount / seconds};
}

static int measure_rates(struct meter *m, enum dtype dtype)
{
    const int64_t bytes_per_square = 1024; /* of the width: weights, state and activations */
    bool goes_on = true;

    for (int64_t width = NARROWEST; goes_on; width *= 2) {
        TRY(open_transformer(m, width, MAX(2 * width, FEWEST_ROWS), dtype));

        struct reading reading = probe_read(&m->probe, PASS_TRAIN, true);
        for (int work = 0; work < WORKS; work++)
            add_point(&m->machine->rates[work][dtype], reading.by_work[work], m->empty_kernel);
        goes_on = comm_min(m->comm,
                           width < WIDEST && all_kernels(&reading).seconds < LONG_ENOUGH &&
                               4 * width * width * bytes_per_square < m->machine->memory,
                           "measure");
    }
    if (dtype == DTYPE_F32)
        m->machine->memory_bandwidth = probe_update(&m->probe);
    return 0;
}

/* Wires */

struct exchanges {
    double seconds, rounds, bytes;
};

/* Times all-reduces of `rows` KiB among `group` ranks, which are neighbours or far apart. */
static int time_exchanges(struct meter *m, int group, bool neighbours, int64_t rows,
                          struct exchanges *timed)
{
    int dp = comm_size(m->comm) / group;
    const char *run = arena_printf(
        m->arena,
        "model = { layers = ({ op = \"embedding\"; in = \"tokens\"; rows = 2; size = 256; },"
        "  { name = \"block\"; repeat = 16; layers = ("
        "    { name = \"down\"; op = \"linear\"; size = %d; shard = { impl = \"column\"; }; },"
        "    { name = \"up\"; op = \"linear\"; size = 256; shard = { impl = \"row\"; }; }); },"
        "  { op = \"cross_entropy\"; in = [\"block\", \"targets\"]; }); };"
        "train = { batch = %d; micro_batches = 1; steps = 1; };"
        "parallel = { mp = %d; dp = %d; zero = 0; order = [\"pp\", %s]; };",
        group, dp, group, dp, neighbours ? "\"dp\", \"mp\"" : "\"mp\", \"dp\"");

    probe_close(&m->probe);
    TRY(probe_open(&m->probe, m->comm, m->device, run, rows, m->err));

    const struct plan *plan = m->probe.job.plan;
    struct reading reading = probe_read(&m->probe, PASS_FORWARD, true);
    *timed = (struct exchanges){.seconds = reading.between};
    EACH (node, plan->graph->nodes) {
        if (node->op != &op_reshard || node->phase != PHASE_FORWARD ||
            reshard_is_idle(node, &plan->layout))
            continue;

        struct move move = move_of(node, &plan->layout);
        struct volume volume = move_volume(&move, layout_binding(&plan->layout));
        timed->rounds += volume.rounds;
        timed->bytes += volume.received;
        timed->seconds -= MIN(volume.summed / m->machine->memory_bandwidth, timed->seconds / 32);
    }
    return 0;
}

static int measure_wire(struct meter *m, int group, bool neighbours, struct wire *wire)
{
    const double long_enough = 0.2; /* seconds that a pass spends on its bytes */
    const int64_t most_rows = m->device == DEVICE_CPU ? 1024 : 32768;
    int64_t rows = most_rows / 64;
    struct exchanges small, large;

    TRY(time_exchanges(m, group, neighbours, 1, &small));
    do {
        rows *= 4;
        TRY(time_exchanges(m, group, neighbours, rows, &large));
    } while (comm_min(m->comm, rows < most_rows && large.seconds - small.seconds < long_enough,
                      "measure"));
    *wire = (struct wire){small.seconds / small.rounds,
                          large.bytes / MAX(large.seconds - small.seconds, large.seconds / 4)};
    return 0;
}

/* The planner takes each node to hold an equal run of the ranks. */
static int check_numbering(const struct meter *m)
{
    int size = comm_node_size(m->comm), node = comm_rank(m->comm) / size, sum = node;

    comm_node_sum(m->comm, &sum, 1, "count the nodes");

    bool equal = comm_min(m->comm, size, "count the nodes") == size;
    if (!comm_min(m->comm, equal && sum == node * size, "count the nodes"))
        return FAIL(m->err, NOWHERE,
                    "to be measured, every node must have as many ranks, numbered one after "
                    "another; start with mpirun --map-by ppr:RANKS:node");
    return 0;
}

static int measure(struct meter *m)
{
    int per_node = comm_node_size(m->comm), nodes = comm_size(m->comm) / per_node;

    TRY(check_numbering(m));
    TRY(measure_rank(m));
    for (enum dtype dtype = DTYPE_F32; dtype <= DTYPE_F16; dtype++)
        TRY(measure_rates(m, dtype));
    if (per_node > 1)
        TRY(measure_wire(m, per_node, true, &m->machine->node));
    return nodes > 1 ? measure_wire(m, nodes, false, &m->machine->network) : 0;
}

int measure_machine(struct arena *arena, struct comm *comm, enum device device,
                    struct machine *machine, struct error *err)
{
    struct meter m = {
        .arena = arena, .comm = comm, .device = device, .machine = machine, .err = err};
    int status = measure(&m);

    probe_close(&m.probe);
    return status;
}
