/* cache.c: each change is one rename or one new link, so readers need no lock. */
#include "hub/cache.h"

#include <stdlib.h>
#include <unistd.h>

#include "hub/environment.h"
#include "os/file.h"
#include "text/json.h"

int cached_repo_find(struct arena *arena, struct hub_name name, struct cached_repo *repo,
                     struct error *err)
{
    const char *own = path_name(name.repo);

    *repo = (struct cached_repo){.arena = arena};
    TRY(environment_cache(arena, &repo->root, err));
    repo->folder = path_join(arena, repo->root,
                             arena_printf(arena, "%s--%s--%s", name.pattern ? "datasets" : "models",
                                          path_folder(arena, name.repo), own));
    return 0;
}

const char *cached_snapshot(struct cached_repo repo, const char *commit)
{
    return arena_printf(repo.arena, "%s/snapshots/%s", repo.folder, commit);
}

const char *cached_blob(struct cached_repo repo, const char *tag)
{
    return arena_printf(repo.arena, "%s/blobs/%s", repo.folder, tag);
}

const char *cached_lock(struct cached_repo repo, const char *tag)
{
    return arena_printf(repo.arena, "%s/.locks/%s/%s.lock", repo.root, path_name(repo.folder), tag);
}

static const char *ref_path(struct cached_repo repo, const char *revision)
{
    return arena_printf(repo.arena, "%s/refs/%s", repo.folder, revision);
}

static const char *list_path(struct cached_repo repo, const char *whose, const char *commit)
{
    return arena_printf(repo.arena, "%s/%s/%s.json", repo.folder, whose, commit);
}

const char *cached_commit(struct cached_repo repo, const char *revision)
{
    struct error unknown;
    char *text;

    if (is_hexadecimal(revision, COMMIT_DIGITS))
        return revision;
    if (file_read_at_most(repo.arena, ref_path(repo, revision), NOWHERE, KIB, &text, NULL,
                          &unknown) != 0)
        return NULL;
    text[strcspn(text, "\r\n")] = '\0';
    return is_hexadecimal(text, COMMIT_DIGITS) ? text : NULL;
}

/* Both kinds have the names as the keys of "files". */
static bool read_list(struct arena *arena, const char *path, name_list *files)
{
    json_t *root = json_load_file(path, 0, NULL), *listed = json_object_get(root, "files");
    bool is_sound = json_is_object(listed);

    *files = (name_list){0};
    for (void *at = json_object_iter(listed); at; at = json_object_iter_next(listed, at)) {
        is_sound &= is_inner_path(json_object_iter_key(at));
        PUSH(arena, *files, arena_strdup(arena, json_object_iter_key(at)));
    }
    json_decref(root);
    return is_sound;
}

/* glob_paths would give two files with one blob as one. */
static void walk(struct arena *arena, const char *snapshot, const char *inner, name_list *files)
{
    name_list names = folder_list(arena, path_join(arena, snapshot, inner));

    EACH (name, names) {
        const char *file = path_join(arena, inner, name);

        if (path_is_folder(path_join(arena, snapshot, file)))
            walk(arena, snapshot, file, files);
        else
            PUSH(arena, *files, file);
    }
}

bool cached_files(struct cached_repo repo, const char *commit, name_list *files)
{
    if (read_list(repo.arena, list_path(repo, "apt-train", commit), files) ||
        read_list(repo.arena, list_path(repo, "trees", commit), files))
        return true;
    *files = (name_list){0};
    walk(repo.arena, cached_snapshot(repo, commit), ".", files);
    return false;
}

static void keep(struct arena *arena, const char *path, const char *text)
{
    struct error read_only;

    if (folder_create(path_folder(arena, path), &read_only) == 0)
        file_replace(path, text, (int64_t)strlen(text), &read_only);
}

void cache_keep_commit(struct cached_repo repo, const char *revision, const char *commit)
{
    const char *known = cached_commit(repo, revision);

    if (!known || !same_text(known, commit))
        keep(repo.arena, ref_path(repo, revision), commit);
}

/* It makes the snapshot too, as Python takes a repository without one for damaged. */
void cache_keep_files(struct cached_repo repo, const char *commit, name_list files)
{
    const char *path = list_path(repo, "apt-train", commit);
    struct error read_only;
    name_list known;

    if (read_list(repo.arena, path, &known) ||
        folder_create(cached_snapshot(repo, commit), &read_only) != 0)
        return;

    json_t *listed = json_object(), *root = json_pack("{s:o}", "files", listed);
    EACH (file, files)
        json_object_set_new(listed, file, json_true());

    char *text = json_dumps(root, JSON_INDENT(1));
    keep(repo.arena, path, text);
    free(text);
    json_decref(root);
}

int cache_link(struct cached_repo repo, const char *commit, const char *file, const char *tag,
               struct error *err)
{
    const char *path = path_join(repo.arena, cached_snapshot(repo, commit), file);
    const char *target = arena_printf(repo.arena, "../../blobs/%s", tag);

    for (const char *slash = strchr(file, '/'); slash; slash = strchr(slash + 1, '/'))
        target = arena_printf(repo.arena, "../%s", target);
    TRY(folder_create(path_folder(repo.arena, path), err));
    if (path_has_entry(path) && !path_exists(path))
        unlink(path);
    if (symlink(target, path) != 0 && errno != EEXIST)
        return FAIL_SYSTEM(err, "make this link", path);
    return 0;
}

bool snapshot_name(struct arena *arena, const char *path, struct hub_name *name)
{
    const char *snapshots = path_folder(arena, path), *commit = path_name(path);
    const char *repo = path_name(path_folder(arena, snapshots));

    if (!is_hexadecimal(commit, COMMIT_DIGITS) || !same_text(path_name(snapshots), "snapshots") ||
        !starts_with(repo, "models--"))
        return false;
    repo += strlen("models--");

    const char *joint = strstr(repo, "--");
    return joint && hub_parse_id(arena,
                                 arena_printf(arena, "%.*s/%s@%s", (int)(joint - repo), repo,
                                              joint + 2, commit),
                                 name);
}

bool own_snapshot_name(struct arena *arena, const char *path, struct hub_name *name)
{
    struct cached_repo repo;
    struct error no_cache;

    return snapshot_name(arena, path, name) &&
           cached_repo_find(arena, *name, &repo, &no_cache) == 0 &&
           same_text(path_resolved(arena, cached_snapshot(repo, name->revision)), path);
}
