/*
 * plan.h: the compiler: settings, the data's shapes and a rank count, to programs and timelines.
 *
 * It needs no MPI and no device, and allocates no tensor. Every rank computes the same plan.
 */
#ifndef APT_PLAN_PLAN_H
#define APT_PLAN_PLAN_H

#include "cost/cost.h"
#include "model/model.h"
#include "passes/types/storage.h"
#include "pipeline/timeline.h"

enum purpose {
    PURPOSE_TRAIN,
    PURPOSE_SCORE,    /* forward only */
    PURPOSE_GENERATE, /* forward only, as far as the logits */
};

enum pass { PASS_FORWARD, PASS_TRAIN, PASSES };

struct plan_request {
    const struct config *config;
    const struct model_source *model;
    const struct data_spec *data;
    struct stored_types stored;
    enum purpose purpose;
    int ranks;
    int64_t memory_limit; /* for each rank; 0 for the described machine's, or else none */
    enum device device;   /* of meshes that name none; DEVICE_AUTO if the machine is not at hand */

    /* plan_make fills in the two above, and these. */
    const struct machine *machine;
    unsigned reopened; /* a bit for each enum choice that is open whatever the settings say */
    int64_t experts;   /* the most that a layer has, which the search finds out */
};

/* How a batch's examples are laid into the samples that the graph runs on. */
enum batching {
    BATCHING_WHOLE,  /* one in each, at the declared length */
    BATCHING_SORTED, /* one in each, at the length of the micro-batch's longest */
    BATCHING_PACKED, /* several in each */
};

/* Where a mesh runs. */
struct site {
    const struct machine *machine;
    int near[MAX_AXES]; /* the fewest ranks of a line along the axis that share a node */
};

/* What lies on a mesh, in the graph's order. Nodes and buckets lie where their results do. */
struct residents {
    value_list values;
    node_list nodes;
    bucket_list buckets;
};

/* A layout that was compiled, and what it came to. */
struct trial {
    struct layout layout;
    double seconds;
    int64_t peak_bytes; /* of the fullest rank, without a snapshot */
};

struct plan {
    enum purpose purpose;
    struct plan_request request;
    struct layout layout;
    struct site *sites; /* by mesh */
    struct graph *graph;
    enum batching batching;
    struct programs programs;
    struct residents *residents;       /* by mesh */
    struct timeline timelines[PASSES]; /* PASS_TRAIN only for PURPOSE_TRAIN */
    double fullest_stage;              /* by the same count as layout.stage_budget */

    bool snapshots; /* every rank has room to copy what it saves, and write it meanwhile */
    LIST(struct trial) runners_up; /* that fit, fastest first */
};

/* Chooses what the settings leave open, and compiles. The result may exceed the memory limit,
 * if nothing that is left to choose makes it fit. It borrows only the request's config. */
int plan_make(struct arena *arena, const struct plan_request *request, struct plan **made,
              struct error *err);

/* Puts `cpu` in the place of the built-in CPU description, for the plan's times alone: choices must
 * not depend on where they are made. */
int plan_time_on(struct arena *arena, struct plan *plan, struct machine cpu, struct error *err);

/* Compiles for one layout, and a request that plan_make has filled in. */
int plan_compile(struct arena *arena, const struct plan_request *request,
                 const struct layout *layout, struct plan **compiled, struct error *err);

/* Fails if a rank needs more than the request's limit, and says by how much and what would fit. */
int plan_check_memory(const struct plan *plan, struct error *err);

static inline int plan_pass_count(const struct plan *plan)
{
    return plan->purpose == PURPOSE_TRAIN ? PASSES : PASS_FORWARD + 1;
}

/* Whether its training pass runs dropout. DPO's does not, as the reference is scored without. */
static inline bool plan_drops(const struct plan *plan)
{
    return plan->purpose == PURPOSE_TRAIN && !plan->request.data->is_paired;
}

/* Whether the node is part of the pass that the plan is for, whose costs are the plan's. */
static inline bool plan_runs(const struct plan *plan, const struct node *node)
{
    return !node->forward_only || plan->purpose != PURPOSE_TRAIN;
}

/* Of a mesh's chunk. It is empty unless the plan is for training. */
static inline int plan_update_program(const struct plan *plan, int mesh, int chunk)
{
    return program_index(layout_stage_of(&plan->layout, mesh, chunk), ACTION_UPDATE);
}

/* Never DEVICE_AUTO. */
static inline enum device plan_device(const struct plan *plan, int mesh)
{
    enum device named = plan->layout.meshes[mesh].device;

    return named != DEVICE_AUTO ? named : plan->request.device;
}

/* Whether snapshots count against the mesh's memory. A GPU's lie in its host's. */
static inline bool plan_holds_snapshots(const struct plan *plan, int mesh)
{
    return plan->snapshots && plan_device(plan, mesh) == DEVICE_CPU;
}

/* What to tell the user where the plan may not be what was meant. */
name_list plan_notices(struct arena *arena, const struct plan *plan);
/* Likewise where its loss will mislead; or NULL. */
const char *plan_warning(struct arena *arena, const struct plan *plan);

/* What a micro-batch of that many of the data's samples comes to, on average. */
struct binding plan_typical_binding(const struct plan *plan, int64_t samples);

/* Whether the value lies on the rank's mesh, and if so the piece that the rank holds. */
bool plan_holds(const struct plan *plan, struct rank_coords coords, const struct value *value);
struct box plan_piece(const struct plan *plan, struct rank_coords coords, const struct value *value,
                      struct binding binding);
/* The part of a master, or of its gradient, that this rank alone counts and saves. */
struct box plan_owned_piece(const struct plan *plan, struct rank_coords coords,
                            const struct value *value);

/* Whether it generates text a few positions at a time, from a cache of keys and values. */
static inline bool plan_caches_keys(const struct plan *plan)
{
    return plan->layout.positions > 0;
}

#endif
