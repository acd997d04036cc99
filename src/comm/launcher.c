/* launcher.c: the variables of Open MPI, PMI, Slurm and torchrun. */
#include "comm/launcher.h"

#include <stdlib.h>

#include "base/text.h"

static const char *rank_text(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};

    for (int i = 0; i < COUNT(names); i++)
        if (getenv(names[i]))
            return getenv(names[i]);
    return NULL;
}

bool launcher_is_present(void)
{
    return rank_text() != NULL;
}

int launcher_rank(void)
{
    const char *rank = rank_text();

    return rank ? (int)strtol(rank, NULL, 10) : 0;
}

static const char use_pmix[] = "use srun --mpi=pmix, or mpirun";

/* One launcher may run within another, so the innermost comes first. */
static const struct launcher {
    const char *size;          /* the variable with its count of processes */
    const char *sign;          /* another that must be set, or NULL */
    const char *name, *advice; /* NULL for an MPI's own */
} launchers[] = {
    {.size = "OMPI_COMM_WORLD_SIZE"},
    {.size = "PMI_SIZE"},
    {.size = "MV2_COMM_WORLD_SIZE"},
    {.size = "WORLD_SIZE", .sign = "LOCAL_RANK", .name = "torchrun", .advice = "use mpirun"},
    {.size = "SLURM_STEP_NUM_TASKS", .name = "srun", .advice = use_pmix},
    /* sbatch and salloc set the count too, but start one process and no step. */
    {.size = "SLURM_NTASKS", .sign = "SLURM_STEP_ID", .name = "srun", .advice = use_pmix},
};

static const struct launcher *innermost(void)
{
    for (const struct launcher *l = launchers; l < launchers + COUNT(launchers); l++)
        if (environment_value(l->size) && (!l->sign || environment_value(l->sign)))
            return l;
    return NULL;
}

int launcher_check_alone(struct arena *arena, const char **warning, struct error *err)
{
    const struct launcher *launcher = innermost();
    long size = launcher ? strtol(environment_value(launcher->size), NULL, 10) : 1;

    *warning = NULL;
    if (size <= 1)
        return 0;
    if (!launcher->name)
        return FAIL(err, NOWHERE,
                    "%s is %ld, but MPI finds one rank, so the launcher is another MPI's; use the "
                    "mpirun of the MPI that apt-train was built with, or srun --mpi=pmix",
                    launcher->size, size);
    *warning =
        arena_printf(arena,
                     "%s started %ld tasks without MPI, so this one works alone, as a job of "
                     "one rank; to make them one job, %s",
                     launcher->name, size, launcher->advice);
    return 0;
}
