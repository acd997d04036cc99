/* cache_prune.c: tells our files from others', and removes each under its lock. */
#include "corpus/cache_prune.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "corpus/cache.h"
#include "corpus/cache_key.h"
#include "os/file.h"

static bool is_key_with(const char *name, const char *ending)
{
    return strspn(name, "0123456789abcdef") == KEY_DIGITS && same_text(name + KEY_DIGITS, ending);
}

static bool has_type(const char *path, mode_t type)
{
    struct stat status;

    return lstat(path, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

static void add_file(struct cache_item *item, const char *path)
{
    struct file_stamp stamp = path_stamp(path);

    item->bytes += stamp.bytes;
    item->use.time = MAX(item->use.time, stamp.seconds);
}

static bool describe_entry(struct cache_item *item)
{
    struct cache_entry entry = {.path = item->path};

    if (!has_type(item->path, S_IFREG))
        return false;
    if (cache_load(&entry))
        item->tokens = entry.header.tokens;
    add_file(item, item->path);
    return memcmp(entry.header.magic, CACHE_MAGIC, sizeof entry.header.magic) == 0;
}

/* The paths in a staging folder, if it has only what cache.c puts there. */
static bool find_drafts(struct arena *arena, const char *staging, name_list *paths)
{
    struct error unreadable;

    if (!has_type(staging, S_IFDIR) || folder_read(arena, staging, paths, &unreadable) != 0)
        return false;
    EACH (name, *paths) {
        paths->at[name_index] = path_join(arena, staging, name);
        if (!same_text(name, "lock") && !ends_with(name, ".ids") && !ends_with(name, ".rows"))
            return false;
    }
    return true;
}

/* Earlier releases claim nothing, but hold this lock. */
static bool is_being_built(struct arena *arena, const char *staging)
{
    int fd = open(path_join(arena, staging, "lock"), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool is_held = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;

    if (fd >= 0)
        close(fd);
    return is_held;
}

static bool describe_staging(struct arena *arena, struct cache_item *item)
{
    name_list drafts;

    if (!find_drafts(arena, item->path, &drafts))
        return false;
    item->use.time = MAX(item->use.time, path_stamp(item->path).seconds);
    EACH (draft, drafts)
        add_file(item, draft);
    item->is_in_use |= is_being_built(arena, item->path);
    return true;
}

static int by_last_use(const void *a, const void *b)
{
    const struct cache_item *x = a, *y = b;

    return x->use.time == y->use.time ? strcmp(x->path, y->path)
                                      : (x->use.time > y->use.time) - (x->use.time < y->use.time);
}

int cache_list(struct arena *arena, const char *folder, cache_item_list *items, struct error *err)
{
    name_list names;

    TRY(folder_read(arena, folder, &names, err));

    int locks = cache_locks_open(folder, false);
    *items = (cache_item_list){0};
    EACH (name, names) {
        struct cache_item item = {.path = path_join(arena, folder, name),
                                  .tokens = -1,
                                  .is_unfinished = is_key_with(name, ".partial")};

        if (!item.is_unfinished && !is_key_with(name, ".ids"))
            continue;
        item.key = arena_strndup(arena, name, KEY_DIGITS);
        item.use = cache_use_read(arena, folder, item.key);
        item.is_in_use = cache_is_claimed(locks, item.key);
        if (item.is_unfinished ? describe_staging(arena, &item) : describe_entry(&item))
            PUSH(arena, *items, item);
    }
    if (locks >= 0)
        close(locks);
    if (items->count > 0)
        qsort(items->at, (size_t)items->count, sizeof *items->at, by_last_use);
    return 0;
}

/* False if it stays. That is no failure if a job has claimed it since it was listed. */
static bool remove_item(int locks, const struct cache_item *item, int *status, struct error *err)
{
    if (!cache_lock(locks, item->key)) {
        if (errno != EAGAIN)
            *status =
                FAIL(err, IN_FILE(item->path),
                     "cannot tell whether a job is using it: %s; remove it yourself when none "
                     "is running",
                     strerror(errno));
        return false;
    }

    bool is_gone = !path_has_entry(item->path) || folder_remove(item->path, err) == 0;
    cache_unlock(locks, item->key);
    if (!is_gone)
        *status = -1;
    return is_gone;
}

static void remove_stray_records(struct arena *arena, const char *folder)
{
    name_list keys = folder_list(arena, path_join(arena, folder, USES_FOLDER));

    EACH (key, keys)
        if (is_key_with(key, "") && !path_exists(arena_printf(arena, "%s/%s.ids", folder, key)))
            unlink(cache_use_path(arena, folder, key));
}

/* They take no room, and nothing says which entries each serves, so they go with the last. */
static void remove_stamps(struct arena *arena, const char *folder)
{
    name_list names = folder_list(arena, folder);

    EACH (name, names) {
        const char *path = path_join(arena, folder, name);
        char checksum[KEY_DIGITS + 2] = "";

        if (is_key_with(name, ".stamp") && readlink(path, checksum, KEY_DIGITS + 1) > 0 &&
            is_key_with(checksum, ""))
            unlink(path);
    }
}

int cache_prune(struct arena *arena, const char *folder, time_t latest, cache_item_list *items,
                cache_item_list *removed, struct error *err)
{
    int locks = items->count > 0 ? cache_locks_open(folder, true) : -1, status = 0;
    cache_item_list kept = {0};

    *removed = (cache_item_list){0};
    if (items->count > 0 && locks < 0)
        return FAIL_SYSTEM(err, "open", cache_use_path(arena, folder, "lock"));
    EACH (item, *items) {
        bool is_due = !item.is_in_use && item.use.time <= latest;
        cache_item_list *list = is_due && remove_item(locks, &item, &status, err) ? removed : &kept;

        PUSH(arena, *list, item);
    }
    if (locks >= 0)
        close(locks);
    *items = kept;
    remove_stray_records(arena, folder);
    if (kept.count == 0)
        remove_stamps(arena, folder);
    return status;
}
