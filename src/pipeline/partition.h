/* partition.h: cuts a sequence into runs so that the dearest run is cheapest. */
#ifndef APT_PIPELINE_PARTITION_H
#define APT_PIPELINE_PARTITION_H

#include "base/arena.h"

struct partition_problem {
    int items, parts;
    /* Of items [begin, end) as that part; INFINITY if it is not allowed. */
    double (*cost)(const void *context, int part, int begin, int end);
    /* At most the cost, and never less for a run that holds this one: it prunes the search. */
    double (*bound)(const void *context, int part, int begin, int end);
    bool (*may_begin)(const void *context, int part, int item);
    const void *context;
    double expected; /* of the dearest part: a good guess saves time, and none changes the result */
};

/* Writes each part's first item. No part is empty. Ties go to the least sum of squares.
 * False if no partition is allowed. */
bool partition_solve(const struct partition_problem *problem, int *firsts);

#endif
