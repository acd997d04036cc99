/* needs.h: which of a repository's files a command reads. */
#ifndef APT_HUB_NEEDS_H
#define APT_HUB_NEEDS_H

#include "hub/name.h"

/* With the first two, a repository that holds an adapter or a checkpoint gives all of that. */
enum need {
    NEED_CONFIG, /* config.json alone */
    NEED_MODEL,  /* with its weights and tokenizer */
    NEED_ADAPTER,
    NEED_TOKENIZER,
    NEED_DATA,
    NEED_CACHED_DATA, /* the same files, but with no request */
};

struct choice {
    struct arena *arena;
    enum need need;
    const char *pattern; /* of data */
    name_list listed;    /* all that the repository has */
    const char *folder;  /* the snapshot */
    name_list chosen;    /* the result, in byte order */
};

/* Some files name others, as an index does its shards. So call this again once the chosen files
 * are in the folder, until it chooses no more. A model that could not be loaded is refused as soon
 * as its config.json is there, before its weights are chosen. */
int needs_choose(struct choice *choice, struct error *err);

#endif
