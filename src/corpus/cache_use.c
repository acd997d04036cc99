/* cache_use.c: locks on bytes, and records that hold a source, a NUL and a tokenizer. */
#include "corpus/cache_use.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "comm/launcher.h"
#include "os/file.h"

const char *cache_use_path(struct arena *arena, const char *folder, const char *key)
{
    return arena_printf(arena, "%s/" USES_FOLDER "/%s", folder, key);
}

static int open_locks(const char *folder, int flags)
{
    struct arena arena = {0};

    if (flags & O_CREAT)
        mkdir(path_join(&arena, folder, USES_FOLDER), 0777);

    int fd = open(cache_use_path(&arena, folder, "lock"), flags | O_NOFOLLOW | O_CLOEXEC, 0666);
    arena_free(&arena);
    return fd;
}

int cache_locks_open(const char *folder, bool is_to_remove)
{
    return open_locks(folder, is_to_remove ? O_RDWR | O_CREAT : O_RDONLY);
}

/* Some file servers take offsets of only 31 bits. Keys that share a byte protect each other. */
static struct flock byte_of(const char *key, short type)
{
    return (struct flock){
        .l_type = type, .l_start = (off_t)(XXH3_64bits(key, strlen(key)) >> 34), .l_len = 1};
}

static bool set_lock(int locks, const char *key, short type)
{
    struct flock byte = byte_of(key, type);

    return fcntl(locks, F_OFD_SETLK, &byte) == 0;
}

bool cache_lock(int locks, const char *key)
{
    return set_lock(locks, key, F_WRLCK);
}

void cache_unlock(int locks, const char *key)
{
    set_lock(locks, key, F_UNLCK);
}

bool cache_is_claimed(int locks, const char *key)
{
    struct flock byte = byte_of(key, F_WRLCK);

    return fcntl(locks, F_OFD_GETLK, &byte) == 0 && byte.l_type == F_RDLCK;
}

static void close_locks(void *fd)
{
    if (*(int *)fd >= 0)
        close(*(int *)fd);
}

/* Rank 0 comes first, and its claim serves all who see it. A lock from every rank for every file
 * would swamp a file server. */
int cache_claim(struct arena *arena, struct corpus *corpus, const char *folder, const char *key,
                bool *is_own, struct error *err)
{
    if (!corpus->cache_locks) {
        corpus->cache_locks = NEW(arena, int);
        *corpus->cache_locks = open_locks(folder, O_RDONLY | O_CREAT);
        arena_on_free(arena, close_locks, corpus->cache_locks);
    }
    *is_own = launcher_rank() == 0 || !cache_is_claimed(*corpus->cache_locks, key);
    while (*is_own && !set_lock(*corpus->cache_locks, key, F_RDLCK) && errno == EAGAIN) {
        TRY(progress_check(corpus->progress, err));
        usleep(10000);
    }
    return 0;
}

/* Without a record, an entry is listed by its own name and time. */
void cache_use_record(const struct corpus *corpus, const char *folder, const char *key,
                      const char *source)
{
    const struct tokenizer *tokenizer = corpus->recipe.tokenizer;
    struct arena arena = {0};
    int fd = open(cache_use_path(&arena, folder, key),
                  O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);

    if (fd >= 0) {
        dprintf(fd, "%s%c%s", path_join(&arena, path_resolved(&arena, "."), source), 0,
                tokenizer->place ? tokenizer->place : tokenizer_name(tokenizer));
        close(fd);
    }
    arena_free(&arena);
}

struct cache_use cache_use_read(struct arena *arena, const char *folder, const char *key)
{
    const char *path = cache_use_path(arena, folder, key);
    struct error absent;
    int64_t size;
    char *text;

    if (file_read_at_most(arena, path, NOWHERE, 16 * KIB, &text, &size, &absent) != 0 ||
        (int64_t)strlen(text) == size)
        return (struct cache_use){0};
    return (struct cache_use){
        .source = text, .tokenizer = text + strlen(text) + 1, .time = path_stamp(path).seconds};
}
