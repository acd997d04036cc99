/*
 * cache_use.h: which of the cache's entries jobs are using, and when and for what each last was.
 *
 * A job claims an entry before it looks for it, by a shared lock on one byte of a lock file, which
 * the key chooses. So one descriptor serves any number of entries, and the system lets go for a
 * process that dies. An entry is removed only under the exclusive lock on that byte.
 */
#ifndef APT_CORPUS_CACHE_USE_H
#define APT_CORPUS_CACHE_USE_H

#include <time.h>

#include "corpus/corpus.h"

/* In the cache. It has the lock file, and under each entry's key a record of its last use. */
#define USES_FOLDER ".apt-train-uses"

struct cache_use {
    const char *source, *tokenizer; /* NULL if there is no record */
    time_t time;                    /* 0 then */
};

/* The claim lasts as long as the arena. It fails only on a request to stop: a cache that cannot be
 * locked is still used. *is_own is false if another rank's claim serves, and so will its record. */
int cache_claim(struct arena *arena, struct corpus *corpus, const char *folder, const char *key,
                bool *is_own, struct error *err);
void cache_use_record(const struct corpus *corpus, const char *folder, const char *key,
                      const char *source);
struct cache_use cache_use_read(struct arena *arena, const char *folder, const char *key);
const char *cache_use_path(struct arena *arena, const char *folder, const char *key);

/* Gives a descriptor of the lock file, or -1. */
int cache_locks_open(const char *folder, bool is_to_remove);
bool cache_is_claimed(int locks, const char *key);
/* Keeps claims out until the descriptor is closed or cache_unlock is called. If it cannot, errno
 * says why: EAGAIN for a claim. */
bool cache_lock(int locks, const char *key);
void cache_unlock(int locks, const char *key);

#endif
