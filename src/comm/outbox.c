/* outbox.c: first fit, along a chain of slots that each start with a header. */
#include "comm/outbox.h"

#include <stdatomic.h>

enum { HEADER_BYTES = SLOT_ALIGNMENT };

struct header {
    int64_t bytes; /* to the next header, or 0 for all the rest; only the sender uses it */
    atomic_bool in_use;
};

static struct header *header_at(struct outbox outbox, int64_t offset)
{
    return (struct header *)(outbox.memory + offset);
}

static void write_header(struct outbox outbox, struct range slot, bool in_use)
{
    header_at(outbox, slot.begin)->bytes = range_size(slot);
    atomic_store(&header_at(outbox, slot.begin)->in_use, in_use);
}

int64_t outbox_take(struct outbox outbox, int64_t bytes)
{
    int64_t needed = HEADER_BYTES + round_up(bytes, SLOT_ALIGNMENT);
    struct range gap = {0, 0};

    while (range_size(gap) < needed) {
        if (gap.end == outbox.bytes)
            return NO_SLOT;

        struct header *next = header_at(outbox, gap.end);
        gap.end = next->bytes ? gap.end + next->bytes : outbox.bytes;
        if (atomic_load(&next->in_use))
            gap.begin = gap.end;
    }
    write_header(outbox, (struct range){gap.begin, gap.begin + needed}, true);
    if (range_size(gap) > needed)
        write_header(outbox, (struct range){gap.begin + needed, gap.end}, false);
    return gap.begin + HEADER_BYTES;
}

void outbox_release(struct outbox outbox, int64_t offset)
{
    atomic_store(&header_at(outbox, offset - HEADER_BYTES)->in_use, false);
}
