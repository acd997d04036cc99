/* http.c: libcurl's easy interface. One handle serves all requests, and so keeps its connections.
 */
#include "hub/remote/http.h"

#define CURL_DISABLE_TYPECHECK /* its macros cannot call through pointers */
#include <curl/curl.h>
#include <stdlib.h>
#include <strings.h>

#include "hub/environment.h"
#include "os/library.h"

#define FUNCTIONS(X)      \
    X(curl_easy_init)     \
    X(curl_easy_cleanup)  \
    X(curl_easy_setopt)   \
    X(curl_easy_perform)  \
    X(curl_easy_getinfo)  \
    X(curl_easy_strerror) \
    X(curl_getdate)       \
    X(curl_slist_append)  \
    X(curl_slist_free_all)

#define SET(http, option, value) functions.curl_easy_setopt((http)->curl, CURLOPT_##option, value)
#define GET(http, info, value) functions.curl_easy_getinfo((http)->curl, CURLINFO_##info, value)

enum { MOST_HEADERS = 256, MOST_DISCARDED_BYTES = 64 * KIB, MOST_CONNECT_SECONDS = 10 };

static struct {
    FUNCTIONS(FUNCTION_MEMBER)
} functions;

struct http {
    struct arena *arena;
    CURL *curl;
    bool (*must_stop)(void);
    char failure[CURL_ERROR_SIZE];

    /* Of the request in hand. */
    struct sink *sink;
    struct response *response;
    int64_t received; /* bytes of its body */
    int sink_status;
    struct error *err;
};

const char *response_header(const struct response *response, const char *name)
{
    size_t length = strlen(name);

    EACH (header, response->headers)
        if (strncasecmp(header, name, length) == 0 && header[length] == ':')
            return header + length + 1 + strspn(header + length + 1, " \t");
    return "";
}

/* RateLimit: "api";r=0;t=55 says that no requests remain for 55 seconds. */
double response_delay(const struct response *response)
{
    const char *after = response_header(response, "Retry-After");
    const char *limit = response_header(response, "RateLimit"), *reset = strstr(limit, "t=");

    if (*after && !after[strspn(after, "0123456789.")])
        return strtod(after, NULL);

    time_t date = functions.curl_getdate(after, NULL);
    if (date >= 0)
        return MAX(difftime(date, time(NULL)), 0);
    if (response->status == 429 && reset && strstr(limit, "r=0"))
        return (double)strtol(reset + 2, NULL, 10) + 1; /* it is rounded down */
    return -1;
}

static size_t take_header(const char *line, size_t size, size_t count, void *owner)
{
    struct http *http = owner;
    name_list *headers = &http->response->headers;
    size_t length = size * count;

    while (length > 0 && strchr(" \t\r\n", line[length - 1]))
        length--;
    if (length > strlen("HTTP/") && memcmp(line, "HTTP/", strlen("HTTP/")) == 0)
        headers->count = 0; /* those so far were a proxy's */
    PUSH(http->arena, *headers, arena_strndup(http->arena, line, length));
    return headers->count > MOST_HEADERS ? 0 : size * count;
}

/* Where the body starts in the file. */
static int64_t first_offset(const struct response *response)
{
    const char *range = response_header(response, "Content-Range");

    if (response->status != 206)
        return 0;
    return starts_with(range, "bytes ") ? strtoll(range + strlen("bytes "), NULL, 10) : -1;
}

static size_t take_body(const char *data, size_t size, size_t count, void *owner)
{
    struct http *http = owner;
    struct response *response = http->response;
    struct sink *sink = http->sink;
    int64_t bytes = (int64_t)(size * count);
    bool is_first = http->received == 0;

    http->received += bytes;
    GET(http, RESPONSE_CODE, &response->status);
    if (!sink || response->status / 100 != 2)
        return http->received > MOST_DISCARDED_BYTES ? 0 : size * count;

    int64_t offset = is_first ? first_offset(response) : sink->size;
    if (offset < 0 || offset > sink->size) {
        response->failure = "it sent another part of the file than the one asked for";
        sink->size = 0;
        return 0;
    }
    http->sink_status = sink->take(sink->owner, offset, data, bytes, http->err);
    sink->size = offset + bytes;
    return http->sink_status == 0 ? size * count : 0;
}

static int check_stop(void *owner, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                      curl_off_t up)
{
    (void)down_total, (void)down, (void)up_total, (void)up;
    return ((struct http *)owner)->must_stop();
}

static void close_handle(void *curl)
{
    functions.curl_easy_cleanup(curl);
}

int http_open(struct arena *arena, bool (*must_stop)(void), struct http **opened, struct error *err)
{
    const struct symbol symbols[] = {FUNCTIONS(FUNCTION_SYMBOL)};
    struct http *http = NEW(arena, struct http);
    long timeout = environment_timeout();

    if (library_load("libcurl.so.4", "/usr/local/lib", symbols, COUNT(symbols), err) != 0)
        return FAIL(err, NOWHERE, "downloading needs libcurl: %s", err->message);
    *http =
        (struct http){.arena = arena, .curl = functions.curl_easy_init(), .must_stop = must_stop};
    if (!http->curl)
        return FAIL(err, NOWHERE, "libcurl cannot start");
    arena_on_free(arena, close_handle, http->curl);
    SET(http, USERAGENT, "apt-train/" PACKAGE_VERSION);
    SET(http, ERRORBUFFER, http->failure);
    SET(http, CONNECTTIMEOUT, MIN(timeout, MOST_CONNECT_SECONDS));
    SET(http, LOW_SPEED_LIMIT, 1L);
    SET(http, LOW_SPEED_TIME, timeout);
    SET(http, BUFFERSIZE, (long)(512 * KIB));
    SET(http, HEADERFUNCTION, take_header);
    SET(http, HEADERDATA, http);
    SET(http, WRITEFUNCTION, take_body);
    SET(http, WRITEDATA, http);
    SET(http, XFERINFOFUNCTION, check_stop);
    SET(http, XFERINFODATA, http);
    SET(http, NOPROGRESS, 0L);
    if (environment_certificates())
        SET(http, CAINFO, environment_certificates());
    *opened = http;
    return 0;
}

static void read_outcome(struct http *http, CURLcode code)
{
    struct response *response = http->response;
    const char *redirect = NULL;

    GET(http, RESPONSE_CODE, &response->status);
    GET(http, REDIRECT_URL, &redirect);
    response->redirect = redirect ? arena_strdup(http->arena, redirect) : NULL;
    if (code == CURLE_OK || response->failure || response->status >= 300)
        return;
    response->failure = arena_strdup(
        http->arena, *http->failure ? http->failure : functions.curl_easy_strerror(code));
    response->is_hopeless = code == CURLE_PEER_FAILED_VERIFICATION ||
                            code == CURLE_SSL_CACERT_BADFILE || code == CURLE_URL_MALFORMAT;
}

int http_send(struct http *http, const char *url, const char *token, struct sink *sink,
              struct response *response, struct error *err)
{
    struct curl_slist *headers =
        token ? functions.curl_slist_append(
                    NULL, arena_printf(http->arena, "Authorization: Bearer %s", token))
              : NULL;

    *response = (struct response){0};
    http->sink = sink;
    http->response = response;
    http->received = http->sink_status = 0;
    http->failure[0] = '\0';
    http->err = err;
    SET(http, URL, url);
    SET(http, HTTPHEADER, headers);
    SET(http, HTTPGET, 1L);
    SET(http, NOBODY, (long)!sink);
    SET(http, RANGE,
        sink && sink->size ? arena_printf(http->arena, "%" PRId64 "-", sink->size) : NULL);
    read_outcome(http, functions.curl_easy_perform(http->curl));
    SET(http, HTTPHEADER, NULL);
    functions.curl_slist_free_all(headers);
    return http->sink_status;
}
