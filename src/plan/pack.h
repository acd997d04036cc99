/* pack.h: gives blocks with lifetimes offsets, so that those live together never overlap. */
#ifndef APT_PLAN_PACK_H
#define APT_PLAN_PACK_H

#include "base/arena.h"

enum { BLOCK_ALIGNMENT = 256 };

struct block {
    int64_t size;
    int first, last; /* live at both, and between */
    int64_t *offset; /* where the answer goes */
};

typedef LIST(struct block) block_list;

/* Largest first, into the lowest gap; ties in the order given. Gives the total size. Takes memory
 * in proportion to the latest `first`, and about n log n steps if few gaps are left. */
int64_t pack_blocks(block_list blocks);

#endif
