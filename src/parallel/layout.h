/* layout.h: the parallel strategy with every choice made: meshes, stages and micro-batches. */
#ifndef APT_PARALLEL_LAYOUT_H
#define APT_PARALLEL_LAYOUT_H

#include "config/config.h"
#include "graph/placement.h"

/* The ranks of one pipeline position. */
struct mesh {
    const struct axes *axes;
    int *ranks; /* [size], in row-major order of the axes */
    int size;
    enum device device; /* DEVICE_AUTO: the job's */
};

struct layout {
    int ranks;
    int pp;
    struct mesh *meshes; /* [pp] */
    enum schedule_kind schedule;
    int chunks;     /* stages for each mesh */
    int zero;       /* of the passes, only zero.h reads it */
    int zero_group; /* as asked for, which a mesh may round up; 0 for all replicas */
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

/* The first mesh's. Names and roles are the same in all. */
static inline const struct axes *layout_axes(const struct layout *layout)
{
    return layout->meshes[0].axes;
}

/* The first of the meshes that have the most ranks on that set of axes. */
const struct mesh *layout_widest_mesh(const struct layout *layout, axis_set set);
/* The product of the set's degrees in that mesh. */
int layout_most_ranks(const struct layout *layout, axis_set set);

/* The ranks over which the widest mesh splits the samples. */
static inline int layout_replicas(const struct layout *layout)
{
    return layout_most_ranks(layout, axes_of_samples(layout_axes(layout)));
}

/* The largest micro-batch, for which memory is planned. */
struct binding layout_binding(const struct layout *layout);

/* The rank's place in mesh->ranks, or -1. */
int mesh_index_of(const struct mesh *mesh, int rank);

static inline struct mesh_point mesh_coordinates(const struct mesh *mesh, int index)
{
    return axes_point(mesh->axes, ALL_AXES, (struct mesh_point){0}, index);
}

static inline int mesh_rank(const struct mesh *mesh, struct mesh_point at)
{
    return mesh->ranks[axes_index(mesh->axes, ALL_AXES, at)];
}

#endif
