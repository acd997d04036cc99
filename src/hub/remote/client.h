/*
 * client.h: requests to the hub, with the token, redirects and retries.
 *
 * Ensures: the token goes only to the endpoint's own scheme, host and port, and is in no message.
 *          Nor is a redirect's URL, which holds a signature.
 * Threads: a client works in one thread, and tells another through its `progress`.
 */
#ifndef APT_HUB_REMOTE_CLIENT_H
#define APT_HUB_REMOTE_CLIENT_H

#include <stdatomic.h>

#include "hub/remote/http.h"

enum { MOST_NOTICES = 256 };

struct download_progress {
    _Atomic int64_t done, total; /* bytes */
    const char *notices[MOST_NOTICES];
    atomic_int notice_count;
};

/* The caller sets the first three members. */
struct client {
    struct arena *arena;
    bool (*must_stop)(void);
    struct download_progress *progress;

    bool is_hasty;       /* it makes one try, as there is something to fall back on */
    bool is_unreachable; /* the last failure was the network's, and no answer of the hub's */

    struct arena http_arena; /* of the connections and the responses */
    struct http *http;       /* NULL until the first request */
    const char *endpoint, *origin, *token, *token_source;
    bool was_answered;
};

/* Of a path under the endpoint, or of a whole URL: a GET, or without a sink a HEAD. That stops at a
 * redirect which describes the file. A failure says what to do, unless it `is_unreachable`. */
int client_ask(struct client *client, const char *path, struct sink *sink,
               struct response *response, struct error *err);

void client_close(struct client *client);

/* A line for the user, such as "note: ...". */
void client_tell(struct client *client, const char *line);
/* Fails, with the cause ECANCELED, once the client must stop. */
int client_sleep(const struct client *client, double seconds, struct error *err);

#endif
