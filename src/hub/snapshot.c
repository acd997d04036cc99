/* snapshot.c: looks in the cache, then asks the hub. */
#include "hub/snapshot.h"

#include <errno.h>

#include "hub/environment.h"
#include "hub/remote/api.h"
#include "hub/remote/download.h"
#include "os/file.h"

struct getting {
    struct client *client;
    struct hub_name name;
    enum need need;
    struct cached_repo repo;
};

/* Unless it `downloads`, a file that is not there is a failure. */
static int gather(const struct getting *g, name_list listed, bool downloads,
                  struct snapshot *snapshot, struct error *err)
{
    struct choice choice = {.arena = g->client->arena,
                            .need = g->need,
                            .pattern = g->name.pattern,
                            .listed = listed,
                            .folder = cached_snapshot(g->repo, snapshot->commit)};

    for (snapshot->files = (name_list){0};; snapshot->files = choice.chosen) {
        TRY(needs_choose(&choice, err));
        if (choice.chosen.count == snapshot->files.count)
            return 0;
        if (downloads)
            TRY(download_files(g->client, g->name, snapshot->commit, choice.chosen, err));
        EACH (file, choice.chosen)
            if (!path_exists(path_join(choice.arena, choice.folder, file)))
                return FAIL(err, NOWHERE, "%s lacks %.200s", choice.folder, file);
    }
}

/* What the cache has of a revision. */
struct cached {
    struct snapshot snapshot;
    name_list listed;
    bool is_listed; /* else `listed` has only the files that are there */
    bool is_enough;
};

static struct cached find_cached(const struct getting *g)
{
    struct cached found = {.snapshot.commit = cached_commit(g->repo, g->name.revision)};
    struct error lacking;

    if (found.snapshot.commit) {
        found.is_listed = cached_files(g->repo, found.snapshot.commit, &found.listed);
        found.is_enough = gather(g, found.listed, false, &found.snapshot, &lacking) == 0;
    }
    return found;
}

/* Adds the way on to a failure of the network's. */
static int advise(const struct getting *g, struct error *err)
{
    const char *name = hub_name_text(g->client->arena, g->name);

    if (!g->client->is_unreachable || err->cause == ECANCELED)
        return -1;
    return FAIL(err, NOWHERE,
                "%s, and the cache in %s lacks all or part of it; %s, or run apt-train download "
                "%s'%s' on a node that has a network and shares that cache",
                err->message, g->repo.root,
                environment_offline() ? "unset that"
                                      : "try again, check https_proxy and HF_ENDPOINT",
                g->need == NEED_TOKENIZER ? "--tokenizer " : "", name);
}

/* The list comes first, so that a part is never taken for the whole. The branch moves last, so that
 * the old commit serves until the new one is whole; for config.json alone it stays. */
static int get_listed(const struct getting *g, name_list listed, struct snapshot *snapshot,
                      struct error *err)
{
    cache_keep_files(g->repo, snapshot->commit, listed);
    if (gather(g, listed, true, snapshot, err) != 0)
        return advise(g, err);
    if (g->need != NEED_CONFIG || !cached_commit(g->repo, g->name.revision))
        cache_keep_commit(g->repo, g->name.revision, snapshot->commit);
    return 0;
}

static int get_cached(const struct getting *g, const struct cached *cached,
                      struct snapshot *snapshot)
{
    struct arena *arena = g->client->arena;

    *snapshot = cached->snapshot;
    if (!cached->is_listed && g->name.pattern && strpbrk(g->name.pattern, "*?["))
        client_tell(g->client,
                    arena_printf(arena,
                                 "warning: %s stands for the %d files that the cache has; only the "
                                 "hub knows if there are more",
                                 hub_name_text(arena, g->name), snapshot->files.count));
    return 0;
}

int snapshot_get(struct client *client, struct hub_name name, enum need need,
                 struct snapshot *snapshot, struct error *err)
{
    struct getting g = {.client = client, .name = name, .need = need};
    name_list listed;

    TRY(cached_repo_find(client->arena, name, &g.repo, err));

    struct cached cached = find_cached(&g);
    if (cached.is_enough && (environment_offline() || need == NEED_CACHED_DATA))
        return get_cached(&g, &cached, snapshot);
    if (need == NEED_CACHED_DATA)
        return FAIL(err, NOWHERE, "it is not in the cache; run apt-train download first");
    snapshot->commit = name.revision;
    if (cached.is_listed && is_hexadecimal(name.revision, COMMIT_DIGITS))
        return get_listed(&g, cached.listed, snapshot, err);

    client->is_hasty = cached.is_enough;
    int status = api_list(client, name, &snapshot->commit, &listed, err);
    client->is_hasty = false;
    if (status == 0)
        return get_listed(&g, listed, snapshot, err);
    if (!cached.is_enough || err->cause == ECANCELED)
        return advise(&g, err);
    client_tell(client,
                arena_printf(client->arena, "warning: using commit %s of %s, from the cache: %s",
                             cached.snapshot.commit, name.repo, err->message));
    return get_cached(&g, &cached, snapshot);
}

int snapshot_follow(struct client *client, struct hub_name name, enum need need,
                    struct snapshot snapshot, struct error *err)
{
    struct getting g = {.client = client, .name = name, .need = need};

    g.name.revision = snapshot.commit;
    TRY(cached_repo_find(client->arena, name, &g.repo, err));
    return download_files(client, name, snapshot.commit, snapshot.files, err) == 0
               ? 0
               : advise(&g, err);
}
