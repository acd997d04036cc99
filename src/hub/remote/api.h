/* api.h: what the hub says of a repository and of its files. Every name that it gives is checked
 * here, and is then safe in a path. */
#ifndef APT_HUB_REMOTE_API_H
#define APT_HUB_REMOTE_API_H

#include "hub/name.h"
#include "hub/remote/client.h"

/* The revision's commit, and all its files. */
int api_list(struct client *client, struct hub_name name, const char **commit, name_list *files,
             struct error *err);

struct remote_file {
    const char *name;
    const char *path; /* for client_ask */
    const char *tag;  /* its blob's name: a checksum, as checksum.h says */
    int64_t size;     /* 0 also if the server does not say */
};

int api_describe(struct client *client, struct hub_name name, const char *commit, const char *file,
                 struct remote_file *remote, struct error *err);

#endif
