/*
 * fetch.h: a job's ranks get one snapshot together.
 *
 * Method:  rank 0 settles the commit and the files, and downloads them. Then the first rank of each
 *          other node looks for those, and downloads what its cache lacks; then the other ranks do.
 *          The work is done in a thread while the ranks keep in touch, so it may outlast
 *          train.timeout.
 * Ranks:   collective; fails on every rank or on none.
 */
#ifndef APT_HUB_FETCH_H
#define APT_HUB_FETCH_H

#include "checkpoint/manifest.h"
#include "comm/comm.h"
#include "hub/needs.h"

/* Both tables give commits by KEY:REPOSITORY@REVISION, as in "model.load:ORG/NAME@main", and that
 * is how checkpoints store them among their settings. A branch means one commit under all keys. */
struct fetcher {
    struct arena *arena;
    struct comm *comm;
    text_table recorded; /* to keep to; other entries are ignored */
    text_table commits;  /* of all that was fetched */
};

struct fetch_request {
    struct hub_name name;
    enum need need;
    const char *key;  /* the setting or option that names it */
    struct loc loc;   /* where that is */
    const char *hint; /* to follow the name in an error, or NULL */
};

/* Gives this rank's snapshot, and the names of the files in it that are needed. */
int fetch_snapshot(struct fetcher *fetcher, struct fetch_request request, const char **folder,
                   name_list *files, struct error *err);

/* Whether `recorded` has this very name under the key; `commits` then has it too. Not collective.
 */
bool fetcher_keep_recorded(struct fetcher *fetcher, const char *key, struct hub_name name);
/* Whether it has any name under the key. */
bool fetcher_has_recorded(const struct fetcher *fetcher, const char *key);

/* "ORG/NAME@COMMIT, ...", of such a table. */
const char *commits_text(struct arena *arena, text_table commits);

#endif
