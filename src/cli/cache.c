/* cache.c: apt-train cache. */
#include <stdio.h>

#include "cli/cli.h"
#include "corpus/cache_key.h"
#include "corpus/cache_prune.h"
#include "os/file.h"
#include "report/say.h"
#include "text/escape.h"
#include "text/json_text.h"

static int64_t total_bytes(cache_item_list items)
{
    int64_t bytes = 0;

    EACH (item, items)
        bytes += item.bytes;
    return bytes;
}

static const char *describe(struct arena *arena, struct cache_item item)
{
    const char *name = item.use.source
                           ? arena_printf(arena, "%s, with %s", item.use.source, item.use.tokenizer)
                           : path_name(item.path);
    const char *state = item.is_unfinished ? " (unfinished)"
                        : item.tokens < 0  ? " (damaged, or from another release)"
                                           : "";

    return escape_line(arena, arena_printf(arena, "%s%s", name, state));
}

static void print_table(struct arena *arena, cache_item_list items)
{
    static const char format[] = "%10s  %7s  %-16s  %s\n";

    if (items.count > 0)
        printf(format, "size", "tokens", "last used", "source");
    EACH (item, items) {
        char when[32] = "in use";
        struct tm local;

        if (!item.is_in_use && localtime_r(&item.use.time, &local))
            strftime(when, sizeof when, "%Y-%m-%d %H:%M", &local);
        printf(format, format_bytes(item.bytes).text,
               item.tokens < 0 ? "-" : format_count((double)item.tokens).text, when,
               describe(arena, item));
    }
}

static json_t *items_json(cache_item_list items)
{
    json_t *list = json_array();

    EACH (item, items)
        json_array_append_new(
            list, json_pack("{so so? so? sI so? sI sb sb}", "path", json_legible(item.path),
                            "source", item.use.source ? json_legible(item.use.source) : NULL,
                            "tokenizer", item.use.source ? json_legible(item.use.tokenizer) : NULL,
                            "bytes", (json_int_t)item.bytes, "tokens",
                            item.tokens < 0 ? NULL : json_integer(item.tokens), "last_used",
                            (json_int_t)item.use.time, "in_use", item.is_in_use, "unfinished",
                            item.is_unfinished));
    return list;
}

static void print_json(const char *folder, cache_item_list items, cache_item_list removed)
{
    json_t *root = json_pack("{so sI so so}", "folder", json_legible(folder), "bytes",
                             (json_int_t)total_bytes(items), "entries", items_json(items),
                             "removed", items_json(removed));

    json_print_line(stdout, root, 0);
    json_decref(root);
}

static const char *summary(struct arena *arena, cache_item_list items)
{
    int in_use = 0;

    EACH (item, items)
        in_use += item.is_in_use;
    if (items.count == 0)
        return "no entries";
    return arena_printf(arena, "%d %s, of %s%s", items.count,
                        items.count == 1 ? "entry" : "entries",
                        format_bytes(total_bytes(items)).text,
                        in_use ? arena_printf(arena, ", with %d in use", in_use) : "");
}

/* Without --older-than, an entry goes even if the file server's clock is ahead of ours. */
static int read_latest(const struct arguments *a, time_t *latest, struct error *err)
{
    double seconds;

    *latest = INT64_MAX;
    if (!a->older_than)
        return 0;
    if (!a->prune)
        return FAIL(err, NOWHERE, "--older-than chooses what to remove; add --prune");
    if (!parse_duration(a->older_than, &seconds))
        return FAIL(err, NOWHERE, "--older-than is \"%s\"; it must be a time such as 30d or 12h",
                    a->older_than);
    *latest = (time_t)MAX((double)time(NULL) - seconds, -1);
    return 0;
}

static enum exit_status run(struct invocation *call)
{
    const struct arguments *a = &call->arguments;
    struct arena *arena = call->arena;
    cache_item_list items, removed = {0};
    const char *folder;
    time_t latest;

    if (read_latest(a, &latest, &call->err) != 0 || cache_folder(arena, &folder, &call->err) != 0 ||
        cache_list(arena, folder, &items, &call->err) != 0)
        return EXIT_REFUSED;

    int status = a->prune ? cache_prune(arena, folder, latest, &items, &removed, &call->err) : 0;
    if (a->json)
        print_json(folder, items, removed);
    else
        print_table(arena, a->prune ? removed : items);
    fflush(stdout);
    if (a->prune)
        say(call->comm, "removed %s", summary(arena, removed));
    say(call->comm, "%s has %s", folder, summary(arena, items));
    return status == 0 ? EXIT_DONE : EXIT_FAILED;
}

const struct command command_cache = {
    .name = "cache",
    .options = " json prune older-than ",
    .run = run,
};
