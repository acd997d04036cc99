/* download.c: apt-train download. */
#include <stdio.h>

#include "cli/cli.h"
#include "report/say.h"

/* Here ORG/NAME is an id even beside a folder ORG. */
static const char *with_scheme(struct invocation *call, const char *name)
{
    return starts_with(name, HUB_SCHEME) ? name : arena_printf(call->arena, HUB_SCHEME "%s", name);
}

static int download_name(struct invocation *call, const char *name, name_list *paths)
{
    const char *base = NULL;

    if (starts_with(name, HUB_SCHEME "datasets/"))
        return fetch_files(&call->fetcher, name, paths, &call->err);
    TRY(fetch_weights(&call->fetcher, NEED_MODEL, &name, &base, &call->err));
    PUSH(call->arena, *paths, name);
    return 0;
}

static int download_run(struct invocation *call)
{
    struct config config;
    const char *base = NULL;

    TRY(invocation_config(call, &config));
    TRY(fetch_start(&call->fetcher, NEED_MODEL, &config, &base, &call->err));
    return fetch_data(&call->fetcher, NEED_DATA, &config, &call->err);
}

static int download(struct invocation *call, name_list *paths)
{
    const struct arguments *a = &call->arguments;

    if (!a->path && !a->tokenizer && !a->config)
        return FAIL(&call->err, NOWHERE,
                    "download needs a name, such as ORG/NAME; or give -c FILE or --tokenizer");
    if (a->config || a->overrides.count)
        TRY(download_run(call));
    if (a->tokenizer) {
        const char *folder = with_scheme(call, a->tokenizer);

        TRY(fetch_path(&call->fetcher, NEED_TOKENIZER, "--tokenizer", &folder, &call->err));
        PUSH(call->arena, *paths, folder);
    }
    EACH (name, a->paths)
        TRY(download_name(call, with_scheme(call, name), paths));
    return 0;
}

static enum exit_status run(struct invocation *call)
{
    name_list paths = {0};

    if (download(call, &paths) != 0)
        return EXIT_REFUSED;
    if (call->fetcher.commits.count > 0)
        say(call->comm, "the cache has %s", commits_text(call->arena, call->fetcher.commits));
    else
        say(call->comm, "note: %s names nothing on the hub", call->arguments.config);
    EACH (path, paths)
        puts(path);
    return EXIT_DONE;
}

const struct command command_download = {
    .name = "download",
    .options = " config set tokenizer ",
    .path = PATH_MANY,
    .run = run,
    .prints_data = true,
};
