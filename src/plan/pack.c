/* pack.c: greedy offset assignment, over a segment tree of time.
 *
 * Two blocks are live together if one is live when the other starts. So each node of the tree keeps
 * the addresses of the blocks that start within its time, and of those that last throughout it, and
 * a new block need avoid only O(log n) such sets. Addresses that touch are merged, which keeps a
 * set small even where thousands of blocks are live at once, as GPipe's micro-batches are. */
#include "plan/pack.h"

#include <stdlib.h>
#include <string.h>

#include "base/box.h"

typedef LIST(struct range) address_set; /* rising, and none touches the next */

enum { MOST_OBSTACLES = 3 * 32 }; /* at each level: two nodes of a lifetime, one above its start */

/* Node 1 is the root, node n has the children 2n and 2n + 1, and time t is node `times` + t. */
struct packer {
    struct arena arena;
    int times;
    address_set *starting, *lasting; /* by node */
};

struct entry {
    int64_t size;
    int index;
};

static int larger_first(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;

    return a->size != b->size ? (a->size < b->size) - (a->size > b->size) : a->index - b->index;
}

/* The index of the first range that ends after the address. */
static int first_after(const address_set *set, int64_t address)
{
    int low = 0, high = set->count;

    while (low < high) {
        int middle = (low + high) / 2;

        if (set->at[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* False if the set held all of the addresses already. */
static bool include(struct arena *arena, address_set *set, struct range added)
{
    int at = first_after(set, added.begin - 1), past = at, count = set->count;

    if (at < count && set->at[at].begin <= added.begin && added.end <= set->at[at].end)
        return false;
    for (; past < count && set->at[past].begin <= added.end; past++)
        added = (struct range){MIN(added.begin, set->at[past].begin),
                               MAX(added.end, set->at[past].end)};
    if (past == at)
        PUSH(arena, *set, added); /* makes room */
    memmove(&set->at[at + 1], &set->at[past], (size_t)(count - past) * sizeof added);
    set->at[at] = added;
    set->count = count + 1 - (past - at);
    return true;
}

/* The fewest nodes that make up the block's lifetime. Gives their count. */
static int nodes_of(const struct packer *p, struct block block, int *nodes)
{
    int low = p->times + block.first, high = p->times + MIN(block.last, p->times - 1) + 1;
    int count = 0;

    for (; low < high; low /= 2, high /= 2) {
        if (low % 2)
            nodes[count++] = low++;
        if (high % 2)
            nodes[count++] = --high;
    }
    return count;
}

/* Rises past each set in turn, until all have let the offset stand. The sets are copies, from which
 * it drops the ranges that it has passed. */
static int64_t lowest_gap(address_set *obstacles, int count, int64_t size)
{
    int64_t offset = 0;

    for (int i = 0, passed = 0; passed < count; i = i + 1 < count ? i + 1 : 0, passed++)
        for (address_set *left = &obstacles[i]; left->count && left->at->begin < offset + size;
             left->at++, left->count--)
            if (left->at->end > offset) {
                offset = left->at->end;
                passed = 0;
            }
    return offset;
}

static int64_t place(struct packer *p, struct block block, int64_t size)
{
    address_set obstacles[MOST_OBSTACLES];
    int nodes[MOST_OBSTACLES], node_count = nodes_of(p, block, nodes), count = 0;

    for (int node = p->times + block.first; node > 0; node /= 2)
        if (p->lasting[node].count)
            obstacles[count++] = p->lasting[node];
    for (int i = 0; i < node_count; i++)
        if (p->starting[nodes[i]].count)
            obstacles[count++] = p->starting[nodes[i]];

    int64_t offset = lowest_gap(obstacles, count, size);
    struct range taken = {offset, offset + size};

    for (int i = 0; i < node_count; i++)
        include(&p->arena, &p->lasting[nodes[i]], taken);
    for (int node = p->times + block.first; node > 0; node /= 2)
        if (!include(&p->arena, &p->starting[node], taken))
            break; /* then its ancestors hold them too */
    return offset;
}

int64_t pack_blocks(block_list blocks)
{
    struct packer p = {0};
    struct entry *entries = NEW_ARRAY(&p.arena, struct entry, blocks.count);
    int64_t total = 0;

    for (int i = 0; i < blocks.count; i++) {
        entries[i] = (struct entry){round_up(blocks.at[i].size, BLOCK_ALIGNMENT), i};
        p.times = MAX(p.times, blocks.at[i].first + 1);
    }
    qsort(entries, (size_t)blocks.count, sizeof *entries, larger_first);
    p.starting = NEW_ARRAY(&p.arena, address_set, 2 * (int64_t)p.times);
    p.lasting = NEW_ARRAY(&p.arena, address_set, 2 * (int64_t)p.times);
    for (int i = 0; i < blocks.count; i++) {
        struct block block = blocks.at[entries[i].index];

        *block.offset = entries[i].size ? place(&p, block, entries[i].size) : 0;
        total = MAX(total, *block.offset + entries[i].size);
    }
    arena_free(&p.arena);
    return total;
}
