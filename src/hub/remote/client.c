/* client.c: redirects are followed here, since an old libcurl sends the token on to another port.
 */
#include "hub/remote/client.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "hub/environment.h"

enum { MOST_REDIRECTS = 10, MOST_TRIES = 6, MOST_TRIES_UNANSWERED = 2, LONGEST_DELAY = 600 };

void client_tell(struct client *client, const char *line)
{
    struct download_progress *progress = client->progress;

    if (progress->notice_count < MOST_NOTICES) {
        progress->notices[progress->notice_count] = line;
        progress->notice_count++;
    }
}

static int check_stop(const struct client *client, struct error *err)
{
    if (!client->must_stop())
        return 0;
    *err = (struct error){.cause = ECANCELED};
    return -1;
}

int client_sleep(const struct client *client, double seconds, struct error *err)
{
    for (double end = clock_seconds() + seconds; clock_seconds() < end; usleep(20000))
        TRY(check_stop(client, err));
    return 0;
}

static int start(struct client *client, struct error *err)
{
    struct arena *arena = client->arena;

    client->is_unreachable = environment_offline() != NULL;
    if (client->is_unreachable)
        return FAIL(err, NOWHERE, "%s is set", environment_offline());
    if (client->http)
        return 0;
    TRY(environment_endpoint(arena, &client->endpoint, err));
    TRY(environment_token(arena, &client->token, &client->token_source, err));

    const char *host = strstr(client->endpoint, "//") + 2;
    client->origin = arena_printf(arena, "%.*s/", (int)(strchrnul(host, '/') - client->endpoint),
                                  client->endpoint);
    return http_open(&client->http_arena, client->must_stop, &client->http, err);
}

void client_close(struct client *client)
{
    arena_free(&client->http_arena);
    client->http = NULL;
}

/* Without any password before it. */
static const char *host_of(struct arena *arena, const char *url)
{
    const char *start = strstr(url, "//") + 2;
    const char *host = arena_strndup(arena, start, strcspn(start, "/?#"));

    return strchr(host, '@') ? strrchr(host, '@') + 1 : host;
}

/* A server may quote the token back. */
static const char *without_token(const struct client *client, const char *text)
{
    char *copy = arena_strdup(client->arena, text);

    for (char *at = copy; client->token && (at = strstr(at, client->token));
         at += strlen(client->token))
        memset(at, '*', strlen(client->token));
    return copy;
}

static const char *describe(const struct client *client, const char *host,
                            const struct response *response)
{
    const char *said = without_token(client, response_header(response, "X-Error-Message"));

    host = without_token(client, host);
    if (response->failure)
        return arena_printf(client->arena, "%s %.100s (%s)",
                            response->status ? "the download broke off from"
                                             : "there is no answer from",
                            host, without_token(client, response->failure));
    return arena_printf(client->arena, "%.100s answers %ld%s%.200s%s", host, response->status,
                        *said ? " (" : "", said, *said ? ")" : "");
}

static bool describes_file(const struct client *client, const struct response *response)
{
    return !starts_with(response->redirect, client->origin) &&
           (*response_header(response, "X-Linked-Etag") || *response_header(response, "ETag"));
}

/* *url becomes the one that gave the response. */
static int follow(struct client *client, const char **url, struct sink *sink,
                  struct response *response, struct error *err)
{
    for (int i = 0; i <= MOST_REDIRECTS; i++) {
        if (!starts_with(*url, "https://") &&
            !(starts_with(*url, "http://") && starts_with(client->origin, "http://")))
            return FAIL(err, NOWHERE,
                        "the hub points to an address that is not https://; check "
                        "HF_ENDPOINT");
        TRY(http_send(client->http, *url, starts_with(*url, client->origin) ? client->token : NULL,
                      sink, response, err));
        client->was_answered |= response->status != 0;
        if (!response->redirect || (!sink && describes_file(client, response)))
            return 0;
        *url = response->redirect;
    }
    return FAIL(err, NOWHERE, "the hub redirects over %d times; check HF_ENDPOINT", MOST_REDIRECTS);
}

/* To a stranger, the hub answers 401 both for a private repository and for one that is not there.
 */
static int explain_refusal(const struct client *client, const char *url,
                           const struct response *response, struct error *err)
{
    const char *code = response_header(response, "X-Error-Code");
    const char *host = host_of(client->arena, url), *answer = describe(client, host, response);
    const char *token = client->token
                            ? arena_printf(client->arena, "check that the token in %s may read it",
                                           client->token_source)
                            : "set HF_TOKEN to a token that may read it";

    if (!starts_with(url, client->origin) || same_text(code, "EntryNotFound"))
        return FAIL(err, NOWHERE, "%s for one of its files; try again later", answer);
    if (same_text(code, "GatedRepo"))
        return FAIL(err, NOWHERE, "it is gated; accept its terms on its page at %s, and %s", host,
                    token);
    if (same_text(code, "RevisionNotFound"))
        return FAIL(err, NOWHERE,
                    "it has no such revision; after the @, name a branch, a tag or a commit");
    if (client->token &&
        strstr(response_header(response, "X-Error-Message"), "Invalid credentials"))
        return FAIL(err, NOWHERE, "%s does not accept the token in %s; renew it, or remove it",
                    host, client->token_source);
    if (response->status == 401 || response->status == 404)
        return FAIL(err, NOWHERE,
                    "%s has no such repository; check the name, or if it is private, %s", host,
                    token);
    return FAIL(err, NOWHERE, "%s; check the name and HF_ENDPOINT, and %s", answer, token);
}

/* What no status tells. */
static void check_body(struct sink *sink, struct response *response)
{
    if (response->status == 416 && sink->size > 0) {
        response->failure = "it cannot go on from where the last try ended";
        sink->size = 0;
    } else if (!response->failure && response->status / 100 == 2 && sink->size < sink->whole) {
        response->failure = "the file ends too soon";
    }
}

static bool may_pass(const struct response *response)
{
    return response->failure || response->status == 408 || response->status == 429 ||
           response->status >= 500;
}

/* A node without a network, or a mistyped path, should be told soon. */
static int wait_to_retry(struct client *client, const char *url, const struct response *response,
                         int tries, struct error *err)
{
    const char *problem = describe(client, host_of(client->arena, url), response);
    double asked = response_delay(response), delay = asked >= 0 ? asked : 0.25 * (1 << tries);

    client->is_unreachable = client->is_hasty || response->is_hopeless || delay > LONGEST_DELAY ||
                             tries >= (client->was_answered ? MOST_TRIES : MOST_TRIES_UNANSWERED);
    if (delay > LONGEST_DELAY)
        return FAIL(err, NOWHERE, "%s, and asks for a pause of %s", problem,
                    format_duration(MIN(delay, 1e9)).text);
    if (client->is_unreachable)
        return FAIL(err, NOWHERE, "%s", problem);
    if (client->was_answered)
        client_tell(client,
                    arena_printf(client->arena, "note: %s; trying again in %g s", problem, delay));
    return client_sleep(client, delay, err);
}

int client_ask(struct client *client, const char *path, struct sink *sink,
               struct response *response, struct error *err)
{
    int64_t furthest = sink ? sink->size : 0;

    TRY(start(client, err));
    for (int tries = 1;; tries++) {
        const char *url =
            *path == '/' ? arena_printf(client->arena, "%s%s", client->endpoint, path) : path;

        TRY(follow(client, &url, sink, response, err));
        TRY(check_stop(client, err));
        if (sink)
            check_body(sink, response);
        if (!may_pass(response))
            return response->status / 100 == 2 || response->redirect
                       ? 0
                       : explain_refusal(client, url, response, err);
        if (sink && sink->whole && sink->size > furthest) { /* only tries that gain nothing count */
            furthest = sink->size;
            tries = 1;
        }
        TRY(wait_to_retry(client, url, response, tries, err));
        if (sink && (!sink->whole || sink->size == sink->whole))
            sink->size = 0; /* such as a list, which may have changed */
    }
}
