/* layout.h: the parallel strategy with every choice made: meshes, stages and micro-batches. */
#ifndef APT_PARALLEL_LAYOUT_H
#define APT_PARALLEL_LAYOUT_H

#include "config/config.h"
#include "graph/placement.h"

/* The ranks of one pipeline position. */
struct mesh {
    struct mesh_point degrees;
    int size;
    int *ranks;         /* [dp][mp] */
    enum device device; /* DEVICE_AUTO: the job's */
};

struct layout {
    int ranks;
    int pp;
    struct mesh *meshes; /* [pp] */
    enum schedule_kind schedule;
    int chunks; /* stages for each mesh */
    int zero;
    bool sequence;
    setting_list recompute; /* patterns of layers */
    int64_t batch;
    int64_t positions; /* the most in one run; 0: the declared length */
    int micro_batches;
    double stage_budget; /* bytes, by the rough count that steers automatic cuts; 0 for none */
};

/* A rank, the index of its mesh, and its coordinates in that. */
struct rank_coords {
    int rank, mesh;
    struct mesh_point at;
};

/* Fills in meshes of equal shape, numbered as parallel.order says. */
int layout_set_grid(struct arena *arena, struct layout *layout, const struct config *config, int mp,
                    int dp, int pp, struct error *err);
/* Fills in the meshes that parallel.meshes lists. */
int layout_set_meshes(struct arena *arena, struct layout *layout, const struct config *config,
                      struct error *err);

static inline int layout_stages(const struct layout *layout)
{
    return layout->pp * layout->chunks;
}

static inline bool schedule_defers_weights(enum schedule_kind kind)
{
    return kind == SCHEDULE_ZB_H1 || kind == SCHEDULE_ZB_V;
}

/* Stages go round the meshes, or for zb-v down and up again. */
int layout_mesh_index(const struct layout *layout, int stage);
int layout_stage_of(const struct layout *layout, int mesh, int chunk);
const struct mesh *layout_mesh(const struct layout *layout, int stage);
struct rank_coords layout_coords(const struct layout *layout, int rank);

/* The largest micro-batch, for which memory is planned. */
struct binding layout_binding(const struct layout *layout);

/* The rank's place in mesh->ranks, or -1. */
int mesh_index_of(const struct mesh *mesh, int rank);

static inline struct mesh_point mesh_coordinates(const struct mesh *mesh, int index)
{
    int mp = mesh->degrees.on[AXIS_MP];

    return (struct mesh_point){{[AXIS_DP] = index / mp, [AXIS_MP] = index % mp}};
}

static inline int mesh_rank(const struct mesh *mesh, struct mesh_point at)
{
    return mesh->ranks[at.on[AXIS_DP] * mesh->degrees.on[AXIS_MP] + at.on[AXIS_MP]];
}

static inline bool same_degrees(const struct mesh *a, const struct mesh *b)
{
    return memcmp(&a->degrees, &b->degrees, sizeof a->degrees) == 0;
}

#endif
