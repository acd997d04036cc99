/*
 * snapshot.h: one process's way from a name to files in the cache.
 *
 * A commit whose files are in the cache takes no request. A branch takes one, to see where it is;
 * if that fails, the cache serves the commit that it last had, with a warning.
 */
#ifndef APT_HUB_SNAPSHOT_H
#define APT_HUB_SNAPSHOT_H

#include "hub/needs.h"
#include "hub/remote/client.h"

struct snapshot {
    const char *commit;
    name_list files; /* those that are needed, in byte order */
};

int snapshot_get(struct client *client, struct hub_name name, enum need need,
                 struct snapshot *snapshot, struct error *err);
/* The same files as another process got, in a cache that may be another. */
int snapshot_follow(struct client *client, struct hub_name name, enum need need,
                    struct snapshot snapshot, struct error *err);

#endif
