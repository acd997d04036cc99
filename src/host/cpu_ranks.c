/* cpu_ranks.c: compares what the ranks would use, and settles on the least. */
#include "host/cpu_ranks.h"

#include "backend/cpu/onednn.h"

static const char *const COMPARE = "compare the processors";

struct spread {
    int64_t least, most;
};

static struct spread over_cpu_ranks(struct comm *comm, bool is_on_cpu, int64_t own)
{
    int64_t least = comm_min(comm, is_on_cpu ? own : INT64_MAX, COMPARE);

    return (struct spread){least, -comm_min(comm, is_on_cpu ? -own : INT64_MAX, COMPARE)};
}

static bool differs(struct spread spread)
{
    return spread.least < spread.most;
}

int agree_on_instructions(struct arena *arena, struct comm *comm, const struct config *config,
                          struct resources *resources, struct error *err)
{
    struct cpu_options *cpu = &resources->cpu;
    bool is_on_cpu = resources->devices.card == NO_CARD;

    TRY(comm_agree(comm, is_on_cpu ? cpu_default_options(1, cpu, err) : 0, err, COMPARE));
    if (config->train.exact) /* its bits do not depend on the instructions */
        return 0;
    if (differs(over_cpu_ranks(comm, is_on_cpu, cpu->onednn_always ? onednn_isa() : -1)))
        return FAIL(err, IN_FILE("APT_TRAIN_GEMM"),
                    "onednn must be set on all CPU ranks, and find the same instructions on each; "
                    "pass it with mpirun -x, or unset it");

    struct spread multipliers = over_cpu_ranks(comm, is_on_cpu, cpu_multiplier(*cpu));
    struct spread isas = over_cpu_ranks(comm, is_on_cpu, cpu->isa);
    if (differs(multipliers))
        cpu_keep_to_fmas(cpu);
    if (differs(isas))
        cpu->isa = (enum isa)isas.least;
    if (differs(multipliers) || differs(isas))
        PUSH(arena, resources->notices,
             arena_printf(arena,
                          "the CPU ranks' instructions differ; to round alike, all keep to %s",
                          differs(isas) ? cpu_isa_name(cpu->isa) : "fp32 FMAs"));
    return 0;
}

void agree_on_threads(struct arena *arena, struct comm *comm, int mesh, struct resources *resources)
{
    struct claim {
        int mesh, threads;
    } own = {mesh, resources->threads}, *all = NEW_ARRAY(arena, struct claim, comm_size(comm));

    comm_gather(comm, &own, sizeof own, all, COMPARE);
    for (int rank = 0; rank < comm_size(comm); rank++)
        if (all[rank].mesh == mesh && resources->devices.card == NO_CARD)
            resources->threads = MIN(resources->threads, all[rank].threads);

    int64_t fewest =
        comm_min(comm, resources->threads < own.threads ? resources->threads : INT64_MAX, COMPARE);
    if (fewest < INT64_MAX)
        PUSH(arena, resources->notices,
             arena_printf(arena,
                          "a mesh's ranks differ in their threads; to round alike, they keep to %d",
                          (int)fewest));
}
