/* resources.c: asks hwloc and the control group what there is, and the ranks who shares it. */
#include "host/resources.h"

#include <hwloc.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/cgroup.h"
#include "host/cpu_ranks.h"

/* Under OMP_PROC_BIND or OMP_PLACES the first thread is bound to one place before main starts, and
 * the others will have the rest. */
static void add_openmp_places(struct arena *arena, hwloc_bitmap_t cpus)
{
    for (int place = 0; place < omp_get_num_places(); place++) {
        int count = omp_get_place_num_procs(place), *ids = NEW_ARRAY(arena, int, count);

        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < count; i++)
            hwloc_bitmap_set(cpus, (unsigned)ids[i]);
    }
}

/* A core counts for each rank that may run on it in equal parts. */
static double share_cores(struct comm *comm, hwloc_topology_t topology, int *unused)
{
    struct arena arena = {0};
    hwloc_bitmap_t bound = hwloc_bitmap_alloc_full();
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    enum { MOST_CPUS = 8192 };
    int *users = NEW_ARRAY(&arena, int, MOST_CPUS);
    double share = 0;

    hwloc_get_cpubind(topology, bound, HWLOC_CPUBIND_PROCESS);
    add_openmp_places(&arena, bound);
    for (int pass = 0; pass < 2; pass++) { /* first count the users, then take the shares */
        for (hwloc_obj_t core = NULL;
             (core = hwloc_get_next_obj_by_depth(topology, depth, core));) {
            int *count = &users[(unsigned)hwloc_bitmap_first(core->cpuset) % MOST_CPUS];
            bool own = hwloc_bitmap_intersects(core->cpuset, bound);

            if (pass == 0)
                *count = own;
            else if (own)
                share += 1.0 / *count;
            else
                *unused += *count == 0;
        }
        if (pass == 0)
            comm_node_sum(comm, users, MOST_CPUS, "share the cores");
    }
    hwloc_bitmap_free(bound);
    arena_free(&arena);
    return share;
}

/* `ranks` share the node: those of `comm`, or as many that are only planned. */
static int count_threads(struct comm *comm, const struct config *config, int ranks, int *unused)
{
    const char *asked = getenv("OMP_NUM_THREADS");
    hwloc_topology_t topology;

    if (hwloc_topology_init(&topology) != 0 || hwloc_topology_load(topology) != 0)
        comm_abort(comm, "apt-train: hwloc cannot describe this machine");

    double cores = share_cores(comm, topology, unused) * comm_node_size(comm) / ranks;
    hwloc_topology_destroy(topology);
    cores = fmin(cores, cgroup_cores("") / ranks);
    if (asked && strtod(asked, NULL) >= 1)
        cores = fmin(strtod(asked, NULL), 1024);
    return config->train.threads ? (int)config->train.threads : (int)fmax(cores + 1e-6, 1);
}

int resources_planned_threads(struct arena *arena, const struct config *config, int ranks)
{
    int unused = 0;

    return count_threads(comm_alone(arena), config, ranks, &unused);
}

int resources_find(struct arena *arena, struct comm *comm, const struct config *config,
                   struct resources *found, struct error *err)
{
    int ranks = comm_node_size(comm);
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    struct resources resources = {0};

    resources.threads = count_threads(comm, config, ranks, &resources.unused_cores);
    memory = fmin(memory, cgroup_memory(""));
    resources.host_memory = comm_min(comm, (int64_t)(memory / ranks), "share the memory");

    TRY(devices_find(arena, comm, config, &resources.devices, err));
    resources.device = resources.devices.of_job;
    resources.memory = comm_min(comm,
                                resources.devices.card == NO_CARD ? resources.host_memory
                                                                  : resources.devices.card_memory,
                                "share the memory");
    TRY(agree_on_instructions(arena, comm, config, &resources, err));
    *found = resources;
    return 0;
}
