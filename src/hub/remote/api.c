/* api.c: the hub's URLs, and its answers to them. */
#include "hub/remote/api.h"

#include <stdio.h>
#include <stdlib.h>

#include "text/json.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* A revision's own list may leave out files of a large repository. Its tree comes in pages. */
enum { MOST_TRUSTED_SIBLINGS = 1000, MOST_PAGES = 10000, LONGEST_TAG = 128 };

/* For a URL. */
static const char *escaped(struct arena *arena, const char *text, bool keeps_slashes)
{
    char *all = arena_alloc(arena, 3 * (int64_t)strlen(text) + 1, 1), *end = all;

    for (; *text; text++)
        if (strchr(ALPHANUMERIC "-._~", *text) || (*text == '/' && keeps_slashes))
            *end++ = *text;
        else
            end += sprintf(end, "%%%02X", (unsigned)(uint8_t)*text);
    return all;
}

static int nonsense(const char *what, struct error *err)
{
    return FAIL(err, NOWHERE, "the hub gives %s; check HF_ENDPOINT, and any proxy", what);
}

struct page {
    struct arena arena;
    byte_list text;
};

static int take_page(void *owner, int64_t offset, const char *data, int64_t bytes,
                     struct error *err)
{
    struct page *page = owner;

    if (offset + bytes > MOST_TEXT_BYTES)
        return nonsense("an endless list of files", err);
    page->text.count = (int)offset;
    bytes_add(&page->arena, &page->text, data, bytes);
    return 0;
}

/* *root is NULL if the answer is not JSON. */
static int get_json(struct client *client, const char *path, json_t **root,
                    struct response *response, struct error *err)
{
    struct page page = {0};
    int status =
        client_ask(client, path, &(struct sink){.take = take_page, .owner = &page}, response, err);

    *root = status == 0 ? json_loads(text_of_bytes(page.text).text, 0, NULL) : NULL;
    arena_free(&page.arena);
    return status;
}

static int add_files(struct arena *arena, const json_t *entries, const char *key, name_list *files,
                     struct error *err)
{
    if (!json_is_array(entries))
        return nonsense("no list of files", err);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *file = json_member_text(entry, key);

        if (!is_inner_path(file))
            return nonsense(
                arena_printf(arena, "a file's name that leads out of its folder, \"%.200s\"", file),
                err);
        if (!same_text(json_member_text(entry, "type"), "directory"))
            PUSH(arena, *files, arena_strdup(arena, file));
    }
    return 0;
}

/* From Link: <URL>; rel="next". NULL on the last page. */
static const char *next_page(struct arena *arena, const struct response *response)
{
    const char *links = response_header(response, "Link"), *next = strstr(links, "rel=\"next\"");
    const char *open = next ? memrchr(links, '<', (size_t)(next - links)) : NULL;

    return open ? arena_strndup(arena, open + 1, strcspn(open + 1, ">")) : NULL;
}

static int list_tree(struct client *client, const char *path, name_list *files, struct error *err)
{
    *files = (name_list){0};
    for (int page = 0; path && page < MOST_PAGES; page++) {
        struct response response;
        json_t *root;

        TRY(get_json(client, path, &root, &response, err));

        int status = add_files(client->arena, root, "path", files, err);
        json_decref(root);
        TRY(status);
        path = next_page(client->arena, &response);
    }
    return path ? nonsense("an endless list of files", err) : 0;
}

int api_list(struct client *client, struct hub_name name, const char **commit, name_list *files,
             struct error *err)
{
    struct arena *arena = client->arena;
    const char *repo =
        arena_printf(arena, "/api/%s/%s", name.pattern ? "datasets" : "models", name.repo);
    struct response response;
    json_t *root;

    *files = (name_list){0};
    TRY(get_json(client,
                 arena_printf(arena, "%s/revision/%s", repo, escaped(arena, name.revision, false)),
                 &root, &response, err));
    *commit = arena_strdup(arena, json_member_text(root, "sha"));

    int status = add_files(arena, json_object_get(root, "siblings"), "rfilename", files, err);
    json_decref(root);
    TRY(status);
    if (!is_hexadecimal(*commit, COMMIT_DIGITS) ||
        (is_hexadecimal(name.revision, COMMIT_DIGITS) && !same_text(name.revision, *commit)))
        return nonsense("no commit, or another than the one asked for", err);
    if (files->count > 0 && files->count < MOST_TRUSTED_SIBLINGS)
        return 0;
    return list_tree(client, arena_printf(arena, "%s/tree/%s?recursive=true", repo, *commit), files,
                     err);
}

/* A large file is kept on another host. The X-Linked headers are its own, and the rest a
 * redirect's.
 */
int api_describe(struct client *client, struct hub_name name, const char *commit, const char *file,
                 struct remote_file *remote, struct error *err)
{
    struct arena *arena = client->arena;
    struct response response;

    remote->name = file;
    remote->path = arena_printf(arena, "%s/%s/resolve/%s/%s", name.pattern ? "/datasets" : "",
                                name.repo, commit, escaped(arena, file, true));
    TRY(client_ask(client, remote->path, NULL, &response, err));

    const char *tag = response_header(&response, "X-Linked-Etag");
    const char *size = response_header(&response, "X-Linked-Size");
    const char *served = response_header(&response, "X-Repo-Commit");
    if (!*tag)
        tag = response_header(&response, "ETag");
    if (!*size && !response.redirect)
        size = response_header(&response, "Content-Length");
    tag += starts_with(tag, "W/") ? strlen("W/") : 0;
    tag += *tag == '"';
    remote->tag = arena_strndup(arena, tag, strcspn(tag, "\""));
    remote->size = strtoll(size, NULL, 10);

    size_t length = strlen(remote->tag);
    if (length == 0 || length > LONGEST_TAG || strspn(remote->tag, ALPHANUMERIC "-_") < length ||
        remote->size < 0 || remote->size > 8192 * GIB)
        return nonsense(arena_printf(arena, "no sound ETag and size for %.200s", file), err);
    if (*served && !same_text(served, commit))
        return nonsense(arena_printf(arena, "%.200s of another commit", file), err);
    return 0;
}
