/* margins.c: a table with open addressing. Its keys are checksums, and need no more hashing. */
#include "checkpoint/margins.h"

#include <math.h>
#include <xxhash.h>

/* The pairs follow. */
struct margins_header {
    char magic[8];
    uint64_t checksum; /* of all that follows it */
    uint64_t model;
};

static const char magic[8] = "apt-dpo";

/* The one that has the key, or else the empty one that would. */
static struct pair_margin *slot_for(const struct margins *m, uint64_t key)
{
    int64_t at = (int64_t)(key % (uint64_t)m->capacity);

    while (m->slots[at].key && m->slots[at].key != key)
        at = (at + 1) % m->capacity;
    return &m->slots[at];
}

static void make_room(struct margins *m, int64_t more)
{
    struct margins old = *m;

    if (2 * (m->count + more) < m->capacity)
        return;
    m->capacity = 4 * m->count + 2 * more + 1; /* odd, as all keys may be */
    m->arena = (struct arena){0};
    m->slots = NEW_ARRAY(&m->arena, struct pair_margin, m->capacity);
    for (int64_t i = 0; i < old.capacity; i++)
        if (old.slots[i].key)
            *slot_for(m, old.slots[i].key) = old.slots[i];
    arena_free(&old.arena);
}

float margins_find(const struct margins *margins, uint64_t key)
{
    const struct pair_margin *slot = margins->count ? slot_for(margins, key) : NULL;

    return slot && slot->key ? slot->margin : NAN;
}

void margins_set(struct margins *margins, uint64_t key, float margin)
{
    make_room(margins, 1);

    struct pair_margin *slot = slot_for(margins, key);
    margins->count += !slot->key;
    *slot = (struct pair_margin){key, margin};
}

bool margins_await(struct margins *margins, uint64_t key)
{
    if (margins->count && slot_for(margins, key)->key)
        return false;
    margins_set(margins, key, NAN);
    return true;
}

void margins_free(struct margins *margins)
{
    arena_free(&margins->arena);
    *margins = (struct margins){0};
}

static uint64_t checksum_of(const char *file, int64_t bytes)
{
    const size_t skipped = offsetof(struct margins_header, model);

    return XXH3_64bits(file + skipped, (size_t)bytes - skipped);
}

struct attachment margins_write(struct arena *arena, const struct margins *margins)
{
    int64_t bytes = sizeof(struct margins_header), size = sizeof *margins->slots;
    struct margins_header *header = arena_alloc(arena, bytes + margins->count * size, 1);
    char *file = (char *)header;

    for (int64_t i = 0; i < margins->capacity; i++)
        if (margins->slots[i].key && !isnan(margins->slots[i].margin)) {
            memcpy(file + bytes, &margins->slots[i], (size_t)size);
            bytes += size;
        }
    memcpy(header->magic, magic, sizeof magic);
    header->model = margins->model;
    header->checksum = checksum_of(file, bytes);
    return (struct attachment){.name = MARGINS_FILE, .data = file, .bytes = bytes};
}

int margins_read(struct margins *margins, const struct attachment *file, const char *folder,
                 struct error *err)
{
    struct margins_header header = {.magic = ""};
    struct pair_margin pair;
    int64_t bytes = file->bytes - (int64_t)sizeof header, size = sizeof pair;

    if (bytes >= 0)
        memcpy(&header, file->data, sizeof header);
    if (memcmp(header.magic, magic, sizeof magic) != 0 || bytes % size != 0 ||
        header.checksum != checksum_of(file->data, file->bytes))
        return FAIL(err, IN_FILE(folder), "%s is damaged", file->name);
    margins->model = header.model;
    make_room(margins, bytes / size);
    for (int64_t at = sizeof header; at < file->bytes; at += size) {
        memcpy(&pair, file->data + at, sizeof pair);
        if (pair.key && isfinite(pair.margin))
            margins_set(margins, pair.key, pair.margin);
    }
    return 0;
}
