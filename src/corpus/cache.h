/*
 * cache.h: keeps the ids of files of text or rows, under a checksum of the file and the recipe.
 *
 * An entry is one file, which appears whole or not at all and never changes: a header, the ids, and
 * for examples a table of rows. Processes that want the same entry wait for the one that builds it;
 * where the file system has no locks, each builds it, to the same bytes.
 */
#ifndef APT_CORPUS_CACHE_H
#define APT_CORPUS_CACHE_H

#include "base/arena.h"
#include "base/error.h"
#include "corpus/progress.h"
#include "readers/format.h"
#include "rows/tally.h"

struct corpus;

#define CACHE_MAGIC "apt-ids"

struct cache_header {
    char magic[8];
    int64_t width, tokens; /* bytes for each id, and ids */
    int64_t largest;       /* id */
    struct row_counts rows;
    uint64_t checksum; /* of the ids */
    uint64_t own_checksum;
};

struct example {
    int64_t start;                /* in the file's ids */
    int32_t length, first_target; /* ids; the first after the row's first with ANSWER_BIT */
};

struct cache_entry {
    const char *path;
    struct cache_header header;
    bool is_new; /* this process built it */
};

/* A pair is two, the chosen one first. */
static inline int64_t cache_examples(const struct cache_header *header)
{
    return tally_examples(&header->rows) + header->rows.pairs;
}

static inline int64_t cache_example_offset(const struct cache_header *header, int64_t row)
{
    return (int64_t)sizeof *header + header->width * header->tokens +
           row * (int64_t)sizeof(struct example);
}

/* Counts ids that follow the entry's others, and gives their row of the table of examples. */
struct example cache_count_ids(struct cache_header *header, const int32_t *ids, int count);

/* Reads the header at entry->path. False if the entry is absent, cut short or damaged there. */
bool cache_load(struct cache_entry *entry);

/* Finds the file's entry, or builds it. It is not pruned for as long as the arena lasts. */
int cache_get(struct arena *arena, struct corpus *corpus, const char *path, struct loc named_at,
              enum data_format format, struct cache_entry *entry, struct error *err);

#endif
