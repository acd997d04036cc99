/*
 * storage.h: chooses the type in which each parameter is kept.
 *
 * Requires: every node's precision is assigned.
 * Ensures:  a parameter that trains has an fp32 master. One that does not is kept as model.storage
 *           says, or as the run that saved it kept it. Otherwise it has the 16-bit type that all
 *           its readers take, or that its file has, and no result changes. So has an
 *           adapter, which exports take as it is.
 */
#ifndef APT_PASSES_TYPES_STORAGE_H
#define APT_PASSES_TYPES_STORAGE_H

#include "config/config.h"
#include "graph/graph.h"

/* What is known of a parameter from the file that it will be loaded from. All zero is nothing. */
struct file_type {
    enum dtype dtype;
    enum storage kept_as; /* by the run that saved it */
};

struct stored_types {
    struct file_type (*of)(const void *owner, const struct parameter *parameter); /* or NULL */
    const void *owner;
};

/* Unless `trains`, no parameter needs a master; but if any is frozen, model.storage is still for
 * those alone, so that a run's settings score the model that they trained. */
int storage_assign(struct graph *graph, const struct config *config, bool trains,
                   struct stored_types types, struct error *err);

#endif
