/* cost.h: how long a node takes on a described machine. */
#ifndef APT_COST_COST_H
#define APT_COST_COST_H

#include "cost/machine.h"
#include "graph/op.h"

/* What a kernel has to do, in the units of its kind of work. */
struct effort {
    enum work work;
    enum dtype dtype;
    double size, amount;
    double bytes; /* of the operands */
};

/* `pieces` are those of the node's operands. */
struct effort effort_of_node(const struct node *node, const struct box *pieces);

/* For the rank at the mesh's origin, whose pieces are the largest of an even split. */
double cost_of_node(const struct machine *machine, const struct node *node, struct binding binding,
                    const struct axes *axes);

#endif
