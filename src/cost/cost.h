/* cost.h: how long a node or a transfer takes on a described machine. */
#ifndef APT_COST_COST_H
#define APT_COST_COST_H

#include "graph/op.h"

/* What one rank has. */
struct machine {
    double flops;            /* per second, in matrix products */
    double memory_bandwidth; /* bytes per second */
    double launch;           /* seconds to start a kernel */
    double link_bandwidth;   /* bytes per second */
    double link_latency;     /* seconds */
};

/* A typical CPU rank. Choices need only the ratios, and must not vary between runs. */
extern const struct machine machine_cpu;

/* For the rank at the mesh's origin, whose pieces are the largest of an even split. */
double cost_of_node(const struct machine *machine, const struct node *node, struct binding binding,
                    struct mesh_point degrees);
double cost_of_transfer(const struct machine *machine, int64_t bytes);

#endif
