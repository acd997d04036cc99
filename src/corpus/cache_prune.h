/*
 * cache_prune.h: lists the token cache, and removes what no job is using.
 *
 * The folder may hold anything else. A file is ours only if it has both the name and the contents
 * that we give one, and no link is followed.
 */
#ifndef APT_CORPUS_CACHE_PRUNE_H
#define APT_CORPUS_CACHE_PRUNE_H

#include "corpus/cache_use.h"

/* An entry, or the folder in which one is or was being made. */
struct cache_item {
    const char *key, *path;
    int64_t bytes;
    int64_t tokens; /* -1 if it is unfinished, damaged, or another release's */
    bool is_unfinished, is_in_use;
    struct cache_use use; /* without a record, its time is the files' own */
};

typedef LIST(struct cache_item) cache_item_list;

/* Those that were last used longest ago come first. */
int cache_list(struct arena *arena, const char *folder, cache_item_list *items, struct error *err);

/* Moves from *items to *removed those that were last used by `latest` and are not in use now. What
 * cannot be removed is a failure, once the others have been. */
int cache_prune(struct arena *arena, const char *folder, time_t latest, cache_item_list *items,
                cache_item_list *removed, struct error *err);

#endif
