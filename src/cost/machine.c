/* machine.c: the built-in descriptions, and rates between the described sizes. */
#include "cost/machine.h"

static const struct machine typical_cpu = {
    .name = "a typical CPU rank",
    .device = DEVICE_CPU,
    .ranks_per_node = 1,
    .launch = 1e-6,
    .memory_bandwidth = 16e9,
    .rates = {[WORK_PRODUCTS][DTYPE_F32] = {3, {{16, 20e9}, {128, 65e9}, {512, 75e9}}},
              [WORK_ATTENTION][DTYPE_F32] = {2, {{32, 20e9}, {512, 60e9}}},
              [WORK_ELEMENTWISE] = {[DTYPE_BF16] = {1, {{1, 7e9}}}, [DTYPE_F16] = {1, {{1, 7e9}}}}},
    .node = {5e-6, 5e9},
};

static const struct machine typical_gpu = {
    .name = "a typical GPU, in nodes of eight",
    .device = DEVICE_CUDA,
    .ranks_per_node = 8,
    .launch = 5e-6,
    .memory_bandwidth = 2e12,
    .rates = {[WORK_PRODUCTS] = {[DTYPE_F32] = {2, {{256, 12e12}, {4096, 30e12}}},
                                 [DTYPE_BF16] = {2, {{256, 120e12}, {4096, 400e12}}},
                                 [DTYPE_F16] = {2, {{256, 120e12}, {4096, 400e12}}}},
              [WORK_ATTENTION] = {[DTYPE_F32] = {1, {{1, 10e12}}},
                                  [DTYPE_BF16] = {1, {{1, 250e12}}},
                                  [DTYPE_F16] = {1, {{1, 250e12}}}}},
    .node = {10e-6, 250e9},
    .network = {20e-6, 25e9},
};

const struct machine *machine_built_in(enum device device)
{
    return device == DEVICE_CUDA ? &typical_gpu : &typical_cpu;
}

static void scale_rates(struct machine *machine, enum work work, double speed)
{
    for (int dtype = 0; dtype < COUNT(machine->rates[work]); dtype++)
        for (int i = 0; i < machine->rates[work][dtype].count; i++)
            machine->rates[work][dtype].at[i].rate *= speed;
}

struct machine machine_of_cpu(struct arena *arena, const char *isa, int peak_fmas, int threads)
{
    /* Of a core, beside the typical one. Wider vectors come with lower clocks, and the baseline has
     * no FMA. NEON has AVX2's peak, so it gets that rate, as an estimate. A dozen cores use up a
     * socket's memory bandwidth. */
    double core = peak_fmas >= 32 ? 1.55 : peak_fmas >= 16 ? 0.9 : 0.25;
    double streams = 0.85 * MIN(threads, 12);
    struct machine machine = typical_cpu;

    machine.name = arena_printf(arena, "a typical CPU rank, with %s and %d thread%s", isa, threads,
                                threads > 1 ? "s" : "");
    machine.memory_bandwidth *= streams;
    scale_rates(&machine, WORK_ELEMENTWISE, streams);
    scale_rates(&machine, WORK_PRODUCTS, core * threads);
    scale_rates(&machine, WORK_ATTENTION, core * threads);
    return machine;
}

void machine_add_amx(struct arena *arena, struct machine *cpu)
{
    /* Of large products beside FMAs, on a shared core of Sapphire Rapids. That of fp16, with four
     * terms, is an estimate between the gains measured with three and with six. */
    static const double gains[] = {[DTYPE_F32] = 1.4, [DTYPE_BF16] = 4, [DTYPE_F16] = 1.9};
    const struct curve by_fmas = cpu->rates[WORK_PRODUCTS][DTYPE_F32];

    cpu->name = arena_printf(arena, "%s, and AMX", cpu->name);
    for (int dtype = 0; dtype < COUNT(gains); dtype++) {
        struct curve *curve = &cpu->rates[WORK_PRODUCTS][dtype];

        *curve = by_fmas;
        for (int i = 1; i < curve->count; i++)
            curve->at[i].rate *= gains[dtype];
    }
}

void machine_share(struct machine *machine, int ranks, int64_t threads)
{
    if (!machine->threads)
        return;

    int64_t sharing = machine->network.bandwidth > 0 ? MIN(ranks, machine->ranks_per_node) : ranks;
    double share = (double)machine->ranks_per_node / (double)sharing;
    double speed = threads ? MIN((double)threads / (double)machine->threads, share) : share;

    machine->memory = (int64_t)((double)machine->memory * share);
    machine->threads = threads ? threads : MAX((int64_t)((double)machine->threads * share), 1);
    machine->memory_bandwidth *= speed;
    for (enum work work = 0; work < WORKS; work++)
        scale_rates(machine, work, speed);
}

/* Every described GPU's peak in TF32 is half of that in bf16. */
static void use_tf32(struct machine *machine)
{
    struct curve *products = machine->rates[WORK_PRODUCTS];

    if (machine->device != DEVICE_CUDA || !products[DTYPE_BF16].count)
        return;
    products[DTYPE_F32] = products[DTYPE_BF16];
    for (int i = 0; i < products[DTYPE_F32].count; i++)
        products[DTYPE_F32].at[i].rate /= 2;
}

const struct machine *machine_for_job(struct arena *arena, const struct machine *machine,
                                      const struct config *config)
{
    struct machine *own = arena_copy(arena, machine, 1, sizeof *own);

    if (config->amp.tf32)
        use_tf32(own);
    own->atomic_sums = !config->train.deterministic;
    return own;
}

/* The time for a unit of work is linear in 1 / size, as it is when each element of the operands
 * adds a fixed cost. Unlike a logarithm, that has the same bits on every processor. */
static double rate_at(const struct curve *curve, double size)
{
    const struct point *above = curve->at, *last = &curve->at[curve->count - 1];

    while (above < last && above->size < size)
        above++;
    if (above == curve->at || above->size < size)
        return above->rate;

    const struct point *below = above - 1;
    double nearness = (1 / size - 1 / above->size) / (1 / below->size - 1 / above->size);
    return 1 / (nearness / below->rate + (1 - nearness) / above->rate);
}

double machine_rate(const struct machine *machine, enum work work, enum dtype dtype, double size)
{
    const struct curve *curves = machine->rates[work];

    if (!dtype_is_float(dtype) || !curves[dtype].count)
        dtype = DTYPE_F32;
    return curves[dtype].count ? rate_at(&curves[dtype], size) : machine->memory_bandwidth;
}
