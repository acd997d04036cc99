/*
 * documents.h: a packed call's documents, in groups that kernels for plain causal attention take.
 *
 * A group is a small padded batch with a slot for each document. With lengths 700, 600, 90 and 50:
 *
 *     wide layers     2 slots of 768, and 2 slots of 128
 *     narrow layers   4 slots of 768, since a second launch would cost more than the padding
 *
 * Each shape costs a compilation, so there are few: slots are a power of two, and positions are 64,
 * 128, 192, 256, 384, 512 and so on.
 */
#ifndef APT_BACKEND_DOCUMENTS_H
#define APT_BACKEND_DOCUMENTS_H

#include "backend/backend.h"

enum { MOST_SLOTS = 64, SLOT_STEP = 64 };

struct document_place {
    int32_t sample, start, length; /* local to the call; an empty slot's are 0 */
};

/* A GPU's kernel takes it by value. */
struct document_group {
    int64_t slots, positions;
    struct document_place at[MOST_SLOTS]; /* longest first */
};

typedef LIST(struct document_group) document_groups;

/* `positions` has its copy on the host. `width` is that of the queries, in features. */
document_groups group_documents(struct arena *arena, const struct tensor *positions, int64_t width);

#endif
