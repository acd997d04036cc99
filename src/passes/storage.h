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

#endif
