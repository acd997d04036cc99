/* cache_key.c: checksums of contents and recipes. */
#include "corpus/cache_key.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "os/file.h"

/* Raise it when the same text and tokenizer would give another entry. */
enum { CACHE_VERSION = 6 };
enum { BLOCK_BYTES = 1 << 20, LEAST_STAMPED_BYTES = 8 << 20 };

int cache_folder(struct arena *arena, const char **folder, struct error *err)
{
    const char *caches = environment_value("XDG_CACHE_HOME"),
               *temporary = environment_value("TMPDIR");
    struct stat status;

    if ((*folder = environment_value("APT_TRAIN_CACHE")))
        return folder_create(*folder, err) == 0
                   ? 0
                   : FAIL(err, IN_FILE("APT_TRAIN_CACHE"), "%s", err->message);
    if (!caches && environment_value("HOME"))
        caches = path_join(arena, environment_value("HOME"), ".cache");
    *folder = caches ? path_join(arena, caches, "apt-train") : NULL;
    if (*folder && folder_create(*folder, err) == 0 && access(*folder, W_OK) == 0)
        return 0;
    *folder = arena_printf(arena, "%s/apt-train-%u", temporary ? temporary : "/tmp", getuid());
    mkdir(*folder, 0700);
    if (lstat(*folder, &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != getuid())
        return FAIL(err, IN_FILE(*folder),
                    "there is no folder to keep tokenized text in; name one in APT_TRAIN_CACHE");
    return 0;
}

static const char *digits_of(struct arena *arena, XXH128_hash_t hash)
{
    return arena_printf(arena, "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64,
                        (uint64_t)hash.low64);
}

static const char *checksum_of(struct arena *arena, struct document text)
{
    return digits_of(arena, XXH3_128bits(text.text, (size_t)text.size));
}

/* The device is left out, as the nodes of a cluster number it differently. */
const char *cache_stamp(struct arena *arena, const char *path)
{
    struct stat s = {0};

    stat(path, &s);
    return checksum_of(
        arena,
        text_of(arena_printf(arena, "%s %jd %jd %jd.%ld %jd.%ld", path_name(path),
                             (intmax_t)s.st_ino, (intmax_t)s.st_size, (intmax_t)s.st_mtim.tv_sec,
                             s.st_mtim.tv_nsec, (intmax_t)s.st_ctim.tv_sec, s.st_ctim.tv_nsec)));
}

static int read_checksum(int fd, const char *path, int64_t size, struct data_progress *progress,
                         XXH128_hash_t *hash, struct error *err)
{
    struct arena scratch = {0};
    char *block = arena_alloc(&scratch, MIN(size, BLOCK_BYTES), 1);
    XXH3_state_t *state = XXH3_createState();
    int status = 0;

    XXH3_128bits_reset(state);
    for (int64_t at = 0; status == 0 && at < size; at += BLOCK_BYTES) {
        int64_t bytes = MIN(BLOCK_BYTES, size - at);

        status =
            progress_check(progress, err) == 0 ? file_read_at(fd, path, block, bytes, at, err) : -1;
        XXH3_128bits_update(state, block, (size_t)bytes);
        progress->done += bytes;
    }
    *hash = XXH3_128bits_digest(state);
    XXH3_freeState(state);
    arena_free(&scratch);
    return status;
}

/* A stamp is a link, as that is made in one step. A file that was written a moment ago gets none:
 * it could change again within the same tick of the clock. */
static int contents_checksum(struct arena *arena, const char *folder, int fd, const char *path,
                             int64_t size, struct data_progress *progress, const char **checksum,
                             struct error *err)
{
    const char *stamp = arena_printf(arena, "%s/%s.stamp", folder, cache_stamp(arena, path));
    char *kept = arena_alloc(arena, KEY_DIGITS + 1, 1);
    struct stat status;
    XXH128_hash_t hash;

    *checksum = kept;
    if (readlink(stamp, kept, KEY_DIGITS) == KEY_DIGITS)
        return 0;

    bool is_settled = fstat(fd, &status) == 0 && status.st_ctime < time(NULL) - 2;
    TRY(read_checksum(fd, path, size, progress, &hash, err));
    *checksum = digits_of(arena, hash);
    if (size >= LEAST_STAMPED_BYTES && is_settled)
        (void)!symlink(*checksum, stamp); /* if it fails, the file is read again next time */
    return 0;
}

int cache_key(struct arena *arena, const char *folder, const struct corpus *corpus,
              const char *path, struct loc named_at, enum data_format format, const char **key,
              struct error *err)
{
    const struct recipe *recipe = &corpus->recipe;
    const char *contents;
    int64_t size;
    int fd;

    TRY(file_open(path, named_at, &fd, &size, err));

    int status = contents_checksum(arena, folder, fd, path, size, corpus->progress, &contents, err);
    close(fd);
    TRY(status);

    const char *all = arena_printf(
        arena, "%d %s %s %s", CACHE_VERSION, contents, tokenizer_identity(arena, recipe->tokenizer),
        checksum_of(arena, tokenizer_alphabet(arena, recipe->tokenizer)));
    if (format_has_rows(format))
        all = arena_printf(arena, "%s rows %d %s", all,
                           format == FORMAT_JSON ? FORMAT_JSONL : (int)format,
                           checksum_of(arena, recipe_identity(arena, recipe)));
    *key = checksum_of(arena, text_of(all));
    return 0;
}
