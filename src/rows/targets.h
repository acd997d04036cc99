/* targets.h: which of an example's ids count in the loss. */
#ifndef APT_ROWS_TARGETS_H
#define APT_ROWS_TARGETS_H

#include "base/base.h"

/* Set in the ids that count. */
enum { ANSWER_BIT = 1 << 30 };

/* The index of the first that counts, or else `count`. It skips id 0, which nothing predicts. */
static inline int first_target(const int32_t *ids, int count)
{
    int first = 1;

    while (first < count && !(ids[first] & ANSWER_BIT))
        first++;
    return first;
}

#endif
