/* download.c: a blob's lock, its unfinished file, and its check. */
#include "hub/remote/download.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "hub/remote/api.h"
#include "hub/remote/checksum.h"
#include "os/file.h"

#define UNFINISHED ".incomplete"

enum { MOST_DOWNLOADS = 2 }; /* of a file whose checksum is wrong */

struct download {
    struct client *client;
    struct remote_file file;
    const char *blob, *draft;
    int fd; /* the draft's */
    struct sink sink;
    int64_t done_before; /* bytes of the earlier files */
};

static bool has_blob(const char *blob, struct remote_file file)
{
    return path_exists(blob) && (!file.size || path_stamp(blob).bytes == file.size);
}

static int write_part(void *owner, int64_t offset, const char *data, int64_t bytes,
                      struct error *err)
{
    struct download *d = owner;

    if (d->file.size && offset + bytes > d->file.size)
        return FAIL(err, NOWHERE,
                    "the hub sends more of %.200s than the %" PRId64
                    " bytes that it has; check HF_ENDPOINT, and any proxy",
                    d->file.name, d->file.size);
    if (lseek(d->fd, offset, SEEK_SET) < 0)
        return FAIL_SYSTEM(err, "write", d->draft);
    d->client->progress->done = d->done_before + MIN(offset + bytes, d->file.size);
    return file_write_all(d->fd, d->draft, data, bytes, err);
}

/* The paths of this blob's drafts, ours and Python's. */
static name_list drafts_of(struct arena *arena, const char *blob)
{
    const char *folder = path_folder(arena, blob),
               *start = arena_printf(arena, "%s.", path_name(blob));
    name_list names = folder_list(arena, folder), drafts = {0};

    EACH (name, names)
        if (starts_with(name, start) && ends_with(name, UNFINISHED))
            PUSH(arena, drafts, path_join(arena, folder, name));
    return drafts;
}

/* Only a checksum could tell that what was left is wrong. One that still grows stays its writer's.
 */
static void take_over_draft(struct download *d)
{
    name_list drafts = drafts_of(d->client->arena, d->blob);
    struct file_stamp longest = {0};
    const char *left = NULL;

    EACH (draft, drafts)
        if (path_stamp(draft).bytes > longest.bytes && path_stamp(draft).bytes <= d->file.size) {
            longest = path_stamp(draft);
            left = draft;
        }

    int fd = left && tag_is_checksum(d->file.tag) ? open(left, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    for (ssize_t copied = 1; copied > 0 && d->sink.size < longest.bytes;) {
        copied = copy_file_range(fd, NULL, d->fd, NULL, (size_t)(longest.bytes - d->sink.size), 0);
        d->sink.size += MAX(copied, 0);
    }
    close(fd);
    if (d->sink.size == longest.bytes && same_stamp(longest, path_stamp(left)))
        unlink(left);
}

static int fill_draft(struct download *d, struct error *err)
{
    struct client *client = d->client;
    bool is_sound = !tag_is_checksum(d->file.tag);
    struct response response;

    if (is_sound)
        client_tell(client, arena_printf(client->arena,
                                         "warning: the hub gives no checksum for %s, so only its "
                                         "size is checked",
                                         d->file.name));
    for (int i = 0; i < MOST_DOWNLOADS; i++) {
        if (d->sink.size == 0 || d->sink.size < d->file.size)
            TRY(client_ask(client, d->file.path, &d->sink, &response, err));
        if (ftruncate(d->fd, d->sink.size) != 0 || fsync(d->fd) != 0)
            return FAIL_SYSTEM(err, "write", d->draft);
        if (!is_sound)
            TRY(checksum_compare(d->fd, d->draft, d->sink.size, d->file.tag, &is_sound, err));
        if (is_sound)
            return 0;
        d->sink.size = 0;
        if (ftruncate(d->fd, 0) != 0)
            return FAIL_SYSTEM(err, "write", d->draft);
    }
    return FAIL(err, NOWHERE,
                "%.200s came with the wrong checksum %d times, and was not kept; try again later, "
                "or check HF_ENDPOINT and any proxy",
                d->file.name, MOST_DOWNLOADS);
}

/* A process that has finished first has removed our draft, and its blob stays: it may be in use. */
static int publish(const struct download *d, struct error *err)
{
    if (!has_blob(d->blob, d->file) && path_rename(d->draft, d->blob, err) != 0 &&
        !has_blob(d->blob, d->file))
        return -1;

    name_list drafts = drafts_of(d->client->arena, d->blob);
    EACH (draft, drafts)
        unlink(draft);
    return 0;
}

static int download_blob(struct download *d, struct error *err)
{
    d->draft = arena_printf(d->client->arena, "%s.%s" UNFINISHED, d->blob, unique_name().text);
    d->fd = open(d->draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (d->fd < 0)
        return FAIL_SYSTEM(err, "create", d->draft);
    d->sink = (struct sink){.take = write_part, .owner = d, .whole = d->file.size};
    take_over_draft(d);

    int status = fill_draft(d, err);
    if (status != 0 && descriptor_stamp(d->fd).bytes == 0)
        unlink(d->draft);
    close(d->fd);
    return status == 0 ? publish(d, err) : -1;
}

/* Python locks with flock, which does not see the locks of file_try_lock. */
static int wait_for_lock(struct download *d, int lock, struct error *err)
{
    for (int i = 0; flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; i++) {
        if (i == 0)
            client_tell(d->client,
                        arena_printf(d->client->arena,
                                     "note: waiting for another job, which is downloading %s",
                                     d->file.name));
        TRY(client_sleep(d->client, 0.1, err));
    }
    return 0;
}

static int get_blob(struct download *d, const char *lock_path, struct error *err)
{
    struct error no_lock;

    folder_create(path_folder(d->client->arena, lock_path), &no_lock);

    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    int status = lock < 0 ? 0 : wait_for_lock(d, lock, err);
    if (status == 0 && !has_blob(d->blob, d->file))
        status = download_blob(d, err);
    if (lock >= 0)
        close(lock);
    return status;
}

typedef LIST(struct remote_file) remote_list;

static int prepare_folder(struct cached_repo repo, const char *commit, remote_list files,
                          struct error *err)
{
    const char *blobs = cached_blob(repo, "");
    name_list held = folder_list(repo.arena, blobs);
    struct statvfs disk;
    int64_t bytes = 0;

    if (folder_create(cached_snapshot(repo, commit), err) != 0 || folder_create(blobs, err) != 0 ||
        (access(blobs, W_OK) != 0 && FAIL_SYSTEM(err, "write", blobs)))
        return FAIL(err, NOWHERE, "%s; set HF_HUB_CACHE to a folder of your own", err->message);
    EACH (file, files)
        bytes += file.size;
    EACH (name, held)
        if (ends_with(name, UNFINISHED))
            bytes -= path_stamp(cached_blob(repo, name)).bytes;
    if (statvfs(blobs, &disk) != 0 || !disk.f_blocks ||
        bytes <= (int64_t)(disk.f_bavail * disk.f_frsize))
        return 0;
    return FAIL(err, NOWHERE,
                "it takes %s, and the disk of %s has %s free; make room, or set HF_HUB_CACHE to "
                "another folder",
                format_bytes(bytes).text, repo.root,
                format_bytes((int64_t)(disk.f_bavail * disk.f_frsize)).text);
}

int download_files(struct client *client, struct hub_name name, const char *commit, name_list files,
                   struct error *err)
{
    struct download_progress *progress = client->progress;
    struct cached_repo repo;
    remote_list missing = {0};

    TRY(cached_repo_find(client->arena, name, &repo, err));
    EACH (file, files) {
        struct remote_file remote;

        if (path_exists(path_join(client->arena, cached_snapshot(repo, commit), file)))
            continue;
        TRY(api_describe(client, name, commit, file, &remote, err));
        if (has_blob(cached_blob(repo, remote.tag), remote))
            TRY(cache_link(repo, commit, file, remote.tag, err));
        else
            PUSH(client->arena, missing, remote);
    }
    if (missing.count > 0)
        TRY(prepare_folder(repo, commit, missing, err));
    EACH (file, missing)
        progress->total += file.size;
    EACH (file, missing) {
        struct download d = {.client = client,
                             .file = file,
                             .blob = cached_blob(repo, file.tag),
                             .done_before = progress->done};

        TRY(get_blob(&d, cached_lock(repo, file.tag), err));
        TRY(cache_link(repo, commit, file.name, file.tag, err));
        progress->done = d.done_before + file.size;
    }
    return 0;
}
