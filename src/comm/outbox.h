/* outbox.h: shared memory in which one rank leaves messages for one other. The sender takes a slot,
 * fills it, and tells the reader its offset. The reader releases slots in any order. Neither waits
 * for the other. */
#ifndef APT_COMM_OUTBOX_H
#define APT_COMM_OUTBOX_H

#include "base/base.h"

enum { NO_SLOT = -1, SLOT_ALIGNMENT = 64 };

/* Zeroed memory is an empty outbox. Start and size are multiples of SLOT_ALIGNMENT. */
struct outbox {
    char *memory;
    int64_t bytes;
};

/* The offset of that many bytes, or NO_SLOT. It is the lowest free one, which is likeliest to be
 * in a cache. */
int64_t outbox_take(struct outbox outbox, int64_t bytes);
void outbox_release(struct outbox outbox, int64_t offset);

#endif
