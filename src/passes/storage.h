/*
 * storage.h: chooses the type in which each parameter is kept.
 *
 * Requires: every node's precision is assigned.
 * Ensures:  a parameter that trains has an fp32 master. One that does not, and that all its readers
 *           take in one type, is kept in that type alone, so that no step casts it.
 */
#ifndef APT_PASSES_STORAGE_H
#define APT_PASSES_STORAGE_H

#include "graph/graph.h"

/* Unless `trains`, every parameter counts as frozen. */
void storage_assign(struct graph *graph, bool trains);

/* The types that parameters have in the files that they will be loaded from. */
struct stored_types {
    enum dtype (*of)(const void *owner, const char *name); /* NULL if they are not known */
    const void *owner;
};

/* After that, on a CPU and if nothing trains: a matrix that is read in fp32 and stored in 16 bits
 * stays as it is, which changes no result. */
void storage_keep_narrow(struct graph *graph, struct stored_types types);

#endif
