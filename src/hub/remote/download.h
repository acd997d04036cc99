/*
 * download.h: brings files of a commit into the cache.
 *
 * Method:  a blob grows as blobs/TAG.RANDOM.incomplete, which no other process writes, since locks
 *          may do nothing on a cluster's file system. It starts as a copy of the longest such file
 *          that was left, and gets its name once its checksum is right. Where locks do work, a
 *          second job waits for the first, as Python's clients do.
 * Ensures: a file that a snapshot has is whole.
 */
#ifndef APT_HUB_REMOTE_DOWNLOAD_H
#define APT_HUB_REMOTE_DOWNLOAD_H

#include "hub/cache.h"
#include "hub/remote/client.h"

/* Those of the files that the snapshot lacks. If there are none, it makes no request. */
int download_files(struct client *client, struct hub_name name, const char *commit, name_list files,
                   struct error *err);

#endif
