/*
 * cache.h: a repository in the cache that the hub's Python clients keep.
 *
 *   models--ORG--NAME/refs/main               the commit that the branch had when it was fetched
 *                     snapshots/COMMIT/FILE   a link to the file's blob
 *                     blobs/TAG               its contents, named by their checksum
 *                     trees/COMMIT.json       Python's list of all the commit's files
 *                     apt-train/COMMIT.json   ours, which has only their names
 *   .locks/models--ORG--NAME/TAG.lock         held while a blob is downloaded
 */
#ifndef APT_HUB_CACHE_H
#define APT_HUB_CACHE_H

#include "hub/name.h"

struct cached_repo {
    struct arena *arena;
    const char *root;   /* the cache */
    const char *folder; /* the repository's */
};

int cached_repo_find(struct arena *arena, struct hub_name name, struct cached_repo *repo,
                     struct error *err);

const char *cached_snapshot(struct cached_repo repo, const char *commit);
const char *cached_blob(struct cached_repo repo, const char *tag);
const char *cached_lock(struct cached_repo repo, const char *tag);

/* NULL if the cache does not know the revision. */
const char *cached_commit(struct cached_repo repo, const char *revision);
/* The commit's files. False if the cache has no list, and these are only those that it holds. */
bool cached_files(struct cached_repo repo, const char *commit, name_list *files);

/* These two do nothing to a cache that may only be read. */
void cache_keep_commit(struct cached_repo repo, const char *revision, const char *commit);
void cache_keep_files(struct cached_repo repo, const char *commit, name_list files);

/* Makes the blob a file of the snapshot. */
int cache_link(struct cached_repo repo, const char *commit, const char *file, const char *tag,
               struct error *err);

/* The model and commit whose snapshot the path is, in any cache, even if it is gone. */
bool snapshot_name(struct arena *arena, const char *path, struct hub_name *name);
/* The same, but only in this process's cache. */
bool own_snapshot_name(struct arena *arena, const char *path, struct hub_name *name);

#endif
