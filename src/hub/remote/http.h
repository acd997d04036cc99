/* http.h: one request and its response, over libcurl, which is loaded only when it is first needed.
 * It follows no redirect and repeats nothing; client.h does. */
#ifndef APT_HUB_REMOTE_HTTP_H
#define APT_HUB_REMOTE_HTTP_H

#include "base/error.h"
#include "base/text.h"

/* Where a body goes. */
struct sink {
    /* A server that cannot go on from `size` starts again at an earlier offset. */
    int (*take)(void *owner, int64_t offset, const char *data, int64_t bytes, struct error *err);
    void *owner;
    int64_t size;  /* the bytes that it holds; only the rest is asked for */
    int64_t whole; /* the bytes that it must come to, if that is known; else 0 */
};

struct response {
    long status;         /* 0 if there was no answer */
    const char *failure; /* why none came, or why it broke off; else NULL */
    bool is_hopeless;    /* the failure is not of a kind that passes, such as a bad certificate */
    const char *redirect;
    name_list headers; /* "Name: value" */
};

struct http;

/* It is closed with the arena. Requests end soon after `must_stop` gives true. */
int http_open(struct arena *arena, bool (*must_stop)(void), struct http **opened,
              struct error *err);

/* A GET, or without a sink a HEAD. `token` may be NULL. Only a success's body goes to the sink.
 * Fails if the sink does; all that the network does is in the response. */
int http_send(struct http *http, const char *url, const char *token, struct sink *sink,
              struct response *response, struct error *err);

/* "" if it is absent. */
const char *response_header(const struct response *response, const char *name);
/* The seconds that the server asks us to wait, or -1. */
double response_delay(const struct response *response);

#endif
