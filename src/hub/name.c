/* name.c: the rules are those of huggingface_hub's validate_repo_id, and of its hf:// paths. */
#include "hub/name.h"

#define DATA_PREFIX HUB_SCHEME "datasets/"

enum { LONGEST_PART = 96 };

bool is_hexadecimal(const char *text, size_t digits)
{
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

bool is_inner_path(const char *path)
{
    for (;; path++) {
        size_t length = strcspn(path, "/");

        if (length <= 2 && strspn(path, ".") == length)
            return false;
        path += length;
        if (!*path)
            return true;
    }
}

/* The length of the ORG or NAME that the text starts with, or 0. The cache joins them with "--". */
static size_t part_length(const char *text)
{
    size_t length =
        strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");

    if (length == 0 || length > LONGEST_PART || strchr("-.", text[0]) ||
        strchr("-.", text[length - 1]) || memmem(text, length, "--", 2) ||
        memmem(text, length, "..", 2))
        return 0;
    return length;
}

/* Gives what follows ORG/NAME, or NULL. */
static const char *parse_repo(struct arena *arena, const char *text, struct hub_name *name)
{
    size_t org = part_length(text);
    size_t own = org && text[org] == '/' ? part_length(text + org + 1) : 0;

    if (!own)
        return NULL;
    *name = (struct hub_name){.repo = arena_strndup(arena, text, org + 1 + own),
                              .revision = DEFAULT_REVISION};
    return text + org + 1 + own;
}

bool hub_parse_id(struct arena *arena, const char *text, struct hub_name *name)
{
    const char *rest =
        parse_repo(arena, text + (starts_with(text, HUB_SCHEME) ? strlen(HUB_SCHEME) : 0), name);

    if (!rest || *rest != '@')
        return rest && !*rest;
    name->revision = rest + 1;
    return is_inner_path(name->revision);
}

/* A revision ends at a slash, but for the hub's own refs/pr/N and refs/convert/NAME. */
static const char *parse_revision(struct arena *arena, const char *text, struct hub_name *name)
{
    size_t length = starts_with(text, "refs/pr/")        ? strlen("refs/pr/")
                    : starts_with(text, "refs/convert/") ? strlen("refs/convert/")
                                                         : 0;

    length += strcspn(text + length, "/");

    char *revision = arena_strndup(arena, text, length);
    for (char *slash; (slash = strcasestr(revision, "%2F"));) {
        *slash = '/';
        memmove(slash + 1, slash + 3, strlen(slash + 3) + 1);
    }
    name->revision = revision;
    return is_inner_path(revision) ? text + length : NULL;
}

int hub_parse_data(struct arena *arena, const char *text, struct loc loc, struct hub_name *name,
                   struct error *err)
{
    const char *rest =
        starts_with(text, DATA_PREFIX) ? parse_repo(arena, text + strlen(DATA_PREFIX), name) : NULL;

    if (rest && *rest == '@')
        rest = parse_revision(arena, rest + 1, name);
    if (!rest || (*rest && *rest != '/'))
        return FAIL(err, loc,
                    "%.300s names no data on the hub; write " DATA_PREFIX
                    "ORG/NAME/GLOB, or " DATA_PREFIX "ORG/NAME@REVISION/GLOB",
                    text);
    name->pattern = rest + (*rest == '/');
    return 0;
}

const char *hub_name_text(struct arena *arena, struct hub_name name)
{
    const char *text = name.repo, *rest = name.revision;

    if (!same_text(rest, DEFAULT_REVISION)) {
        text = arena_printf(arena, "%s@", text);
        for (const char *slash; name.pattern && (slash = strchr(rest, '/')); rest = slash + 1)
            text = arena_printf(arena, "%s%.*s%%2F", text, (int)(slash - rest), rest);
        text = arena_printf(arena, "%s%s", text, rest);
    }
    return name.pattern ? arena_printf(arena, DATA_PREFIX "%s/%s", text, name.pattern) : text;
}
