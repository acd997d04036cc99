/* environment.c: each setting's variables, the newer name first. */
#include "hub/environment.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "os/file.h"
#include "text/encoding.h"

static const char *first_set(const char *name, const char *other)
{
    return environment_value(name) ? name : other;
}

static bool is_true(const char *variable)
{
    static const char *const truths[] = {"1", "on", "yes", "true"};
    const char *value = environment_value(variable);

    for (int i = 0; value && i < COUNT(truths); i++)
        if (strcasecmp(value, truths[i]) == 0)
            return true;
    return false;
}

static const char *path_in(struct arena *arena, const char *variable)
{
    const char *path = environment_value(variable), *home = environment_value("HOME");

    return path && home && starts_with(path, "~/") ? path_join(arena, home, path + 2) : path;
}

/* NULL without a home. */
static const char *in_hub_home(struct arena *arena, const char *name)
{
    const char *own = path_in(arena, "HF_HOME"), *caches = path_in(arena, "XDG_CACHE_HOME");
    const char *home = environment_value("HOME");

    return own      ? path_join(arena, own, name)
           : caches ? arena_printf(arena, "%s/huggingface/%s", caches, name)
           : home   ? arena_printf(arena, "%s/.cache/huggingface/%s", home, name)
                    : NULL;
}

int environment_cache(struct arena *arena, const char **folder, struct error *err)
{
    *folder = path_in(arena, first_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"));
    if (!*folder)
        *folder = in_hub_home(arena, "hub");
    return *folder ? 0 : FAIL(err, NOWHERE, "HOME is not set; name a folder in HF_HOME");
}

int environment_endpoint(struct arena *arena, const char **endpoint, struct error *err)
{
    const char *given = environment_value("HF_ENDPOINT");
    char *url = arena_strdup(arena, given ? given : "https://huggingface.co");

    while (ends_with(url, "/"))
        url[strlen(url) - 1] = '\0';
    *endpoint = url;
    if (!starts_with(url, "https://") && !starts_with(url, "http://"))
        return FAIL(err, NOWHERE, "HF_ENDPOINT must start with https:// or http://");
    return 0;
}

static int read_token(struct arena *arena, char **text, const char **source, struct error *err)
{
    int64_t size;

    *source = first_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    *text = arena_strdup(arena, environment_value(*source) ? environment_value(*source) : "");
    if (**text || is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return 0;
    *source = path_in(arena, "HF_TOKEN_PATH");
    if (!*source)
        *source = in_hub_home(arena, "token");
    if (!*source || access(*source, R_OK) != 0) /* a shared HF_HOME may hold another user's */
        return 0;
    TRY(file_read_at_most(arena, *source, NOWHERE, 64 * KIB, text, &size, err));
    return encoding_to_utf8(arena, *source, text, &size, err);
}

int environment_token(struct arena *arena, const char **token, const char **source,
                      struct error *err)
{
    static const char blanks[] = " \t\r\n";
    size_t length = 0;
    char *text;

    TRY(read_token(arena, &text, source, err));
    text += strspn(text, blanks);
    while (text[length] > ' ' && text[length] <= '~')
        length++;
    if (text[length + strspn(text + length, blanks)]) /* a line break would start another header */
        return FAIL(err, NOWHERE, "%s holds more than a token; leave only that in it", *source);
    text[length] = '\0';
    *token = length ? text : NULL;
    return 0;
}

const char *environment_offline(void)
{
    const char *variable = first_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");

    return is_true(variable) ? variable : NULL;
}

const char *environment_certificates(void)
{
    return environment_value(
        first_set("SSL_CERT_FILE", first_set("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")));
}

long environment_timeout(void)
{
    enum { USUAL = 30, LONGEST = 32767 }; /* the most that every libcurl takes */
    const char *value = environment_value("HF_HUB_DOWNLOAD_TIMEOUT");
    long seconds = value ? strtol(value, NULL, 10) : 0;

    return seconds > 0 ? MIN(seconds, LONGEST) : USUAL;
}
