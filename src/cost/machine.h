/* machine.h: what one rank can do, and how ranks are joined. apt-train-planner(7) has the file. */
#ifndef APT_COST_MACHINE_H
#define APT_COST_MACHINE_H

#include "base/dtype.h"
#include "config/config.h"

/* What a GPU's back end allocates beside the memory plan. */
#define DEVICE_WORKSPACE_BYTES (512 * MIB)

enum work {
    WORK_PRODUCTS,    /* FLOP/s, by the harmonic mean of the three sides */
    WORK_ATTENTION,   /* FLOP/s, by the number of keys */
    WORK_ELEMENTWISE, /* bytes of operands a second, by those bytes: every other kernel */
    WORKS,
};

enum { MOST_POINTS = 16 };

/* A rate by size. Sizes rise. */
struct curve {
    int count;
    struct point {
        double size, rate;
    } at[MOST_POINTS];
};

struct wire {
    double latency;   /* seconds for each exchange */
    double bandwidth; /* bytes a second that one rank receives while it sends as many */
};

struct machine {
    const char *name;
    enum device device;
    bool measured;
    int capability;   /* of a GPU: 90 for sm_90; 0 if it is not known */
    bool atomic_sums; /* the job allows them, as train.deterministic is off */
    int64_t ranks_per_node;
    int64_t threads; /* of the CPU rank that the rates are for; 0 if they are for any */
    int64_t memory;  /* of a rank; 0 if it is not known */
    double launch;   /* seconds to start a kernel */
    double memory_bandwidth;
    struct curve rates[WORKS][DTYPE_I32]; /* by floating type; an empty one is as f32's */
    struct wire node, network;            /* with no network, all ranks are on one node */
};

/* A typical one. Choices need only the ratios. */
const struct machine *machine_built_in(enum device device);

/* The typical CPU rank, with that many threads, on cores that can do that many FMAs in a cycle. */
struct machine machine_of_cpu(struct arena *arena, const char *isa, int peak_fmas, int threads);
void machine_add_amx(struct arena *arena, struct machine *cpu);

/* `cluster` holds a shipped name or a path. */
int machine_read(struct arena *arena, const struct setting *cluster, struct machine *machine,
                 struct error *err);
/* As machine_read reads it. */
const char *machine_format(struct arena *arena, const struct machine *machine);

/* CPU ranks share their node, so each has more of it if they are fewer than were described.
 * `threads` is train.threads. */
void machine_share(struct machine *machine, int ranks, int64_t threads);

/* A copy, as the job's amp.tf32 and train.deterministic let it work. */
const struct machine *machine_for_job(struct arena *arena, const struct machine *machine,
                                      const struct config *config);

double machine_rate(const struct machine *machine, enum work work, enum dtype dtype, double size);

static inline int machine_node_of(const struct machine *machine, int rank)
{
    return machine->network.bandwidth > 0 ? rank / (int)machine->ranks_per_node : 0;
}

#endif
