/* cache.c: finds entries, and builds each under a lock in a folder of its own. */
#include "corpus/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#include "corpus/cache_key.h"
#include "corpus/cache_use.h"
#include "corpus/draft.h"
#include "os/file.h"

struct build {
    struct arena arena;
    struct corpus *corpus;
    const char *source, *stamp;
    enum data_format format;
    const char *staging; /* the folder of the lock and the drafts, a crash's included */
    struct draft ids, table;
    struct cache_header header;
    XXH3_state_t *checksum;
    bool cannot_write;
};

static uint64_t own_checksum(const struct cache_header *header)
{
    return XXH3_64bits(header, offsetof(struct cache_header, own_checksum));
}

bool cache_load(struct cache_entry *entry)
{
    struct cache_header *header = &entry->header;
    struct error absent;
    int64_t size;
    int fd;

    if (file_open(entry->path, NOWHERE, &fd, &size, &absent) != 0)
        return false;

    int status = file_read_at(fd, entry->path, header, sizeof *header, 0, &absent);
    close(fd);
    return status == 0 && header->own_checksum == own_checksum(header) &&
           size == cache_example_offset(header, cache_examples(header));
}

struct example cache_count_ids(struct cache_header *header, const int32_t *ids, int count)
{
    struct example example = {
        .start = header->tokens, .length = count, .first_target = first_target(ids, count)};

    for (int i = 0; i < count; i++)
        header->largest = MAX(header->largest, ids[i] & ~ANSWER_BIT);
    header->tokens += count;
    return example;
}

static int take_passage(void *owner, struct passage passage, struct error *err)
{
    struct build *b = owner;
    struct example example = cache_count_ids(&b->header, passage.ids, passage.count);

    XXH3_64bits_update(b->checksum, passage.ids, (size_t)passage.count * sizeof *passage.ids);
    b->cannot_write = true;
    if (passage.is_example) {
        b->header.width = sizeof *passage.ids;
        XXH3_64bits_update(b->checksum, &example, sizeof example);
        TRY(draft_write(&b->table, &example, sizeof example, err));
    }
    TRY(draft_write_ids(&b->ids, passage.ids, passage.count, (int)b->header.width, err));
    b->cannot_write = false;
    return 0;
}

static int append_table(struct build *b, struct error *err)
{
    struct example run[1024];
    int64_t bytes = cache_examples(&b->header) * (int64_t)sizeof *run;

    for (int64_t at = 0; at < bytes; at += sizeof run) {
        int64_t size = MIN((int64_t)sizeof run, bytes - at);

        TRY(draft_read_at(&b->table, run, size, at, err));
        TRY(draft_write(&b->ids, run, size, err));
    }
    return 0;
}

static int write_entry(struct build *b, const char *path, struct error *err)
{
    int64_t vocabulary = tokenizer_size(b->corpus->recipe.tokenizer);
    char host[256] = "";

    gethostname(host, sizeof host - 1);

    const char *own = arena_printf(&b->arena, "%s/%s-%d", b->staging, host, (int)getpid());
    b->header.width = vocabulary <= 1 << 8 ? 1 : vocabulary <= 1 << 16 ? 2 : 4;
    b->cannot_write = true;
    TRY(draft_open(&b->ids, arena_printf(&b->arena, "%s.ids", own), err));
    TRY(draft_open(&b->table, arena_printf(&b->arena, "%s.rows", own), err));
    TRY(draft_write(&b->ids, &b->header, sizeof b->header, err));
    b->cannot_write = false;
    TRY(corpus_read(b->corpus, b->source, NOWHERE, b->format,
                    (struct passage_sink){.take = take_passage, .owner = b}, &b->header.rows, err));
    if (!same_text(b->stamp, cache_stamp(&b->arena, b->source)))
        return FAIL(err, IN_FILE(b->source),
                    "it changed while it was read; wait until it is whole");
    b->cannot_write = true;
    TRY(append_table(b, err));
    memcpy(b->header.magic, CACHE_MAGIC, sizeof b->header.magic);
    b->header.checksum = XXH3_64bits_digest(b->checksum);
    b->header.own_checksum = own_checksum(&b->header);
    TRY(draft_finish(&b->ids, &b->header, sizeof b->header, err));
    return path_rename(b->ids.path, path, err);
}

static int build(struct build *b, struct cache_entry *entry, struct error *err)
{
    b->checksum = XXH3_createState();
    XXH3_64bits_reset(b->checksum);

    int status = write_entry(b, entry->path, err);
    XXH3_freeState(b->checksum);
    draft_discard(&b->ids);
    draft_discard(&b->table);
    entry->header = b->header;
    entry->is_new = status == 0;
    /* A job that could not see the lock may have built it meanwhile. */
    if (status == 0 || cache_load(entry))
        return 0;
    if (b->cannot_write)
        return FAIL(err, NOWHERE,
                    "%s; the ids of %s are kept there, so make room, or name another folder in "
                    "APT_TRAIN_CACHE",
                    err->message, b->source);
    return -1;
}

/* False while another process holds it, or is removing it. The system lets go for a process that
 * dies. Whatever else goes wrong here, writing the drafts will tell. */
static bool take_lock(const char *staging, const char *lock, int *fd)
{
    struct error told_later;
    bool has_folder = folder_create(staging, &told_later) == 0;

    *fd = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*fd < 0)
        return !has_folder || errno != ENOENT;
    if (flock(*fd, LOCK_EX | LOCK_NB) == 0 ? path_is_open_as(lock, *fd) : errno != EWOULDBLOCK)
        return true;
    close(*fd);
    return false;
}

static int find_or_build(struct build *b, struct cache_entry *entry, struct error *err)
{
    const char *lock = path_join(&b->arena, b->staging, "lock");
    struct data_progress *progress = b->corpus->progress;
    struct error left_behind;
    int fd;

    if (cache_load(entry))
        return 0;
    for (; !take_lock(b->staging, lock, &fd); usleep(100000)) {
        progress->is_waiting = true;
        TRY(progress_check(progress, err));
    }
    progress->is_waiting = false;

    int status = cache_load(entry) ? 0 : build(b, entry, err);
    unlink(lock);
    if (fd >= 0)
        close(fd);
    /* Until there is an entry, other drafts may be those of a job that cannot see the lock. */
    if (status == 0)
        folder_remove(b->staging, &left_behind);
    else
        rmdir(b->staging);
    return status;
}

int cache_get(struct arena *arena, struct corpus *corpus, const char *path, struct loc named_at,
              enum data_format format, struct cache_entry *entry, struct error *err)
{
    struct build b = {.corpus = corpus, .source = path, .format = format};
    const char *folder, *key;
    bool has_claim = false;

    b.stamp = cache_stamp(&b.arena, path);

    int status = cache_folder(&b.arena, &folder, err);
    if (status == 0)
        status = cache_key(&b.arena, folder, corpus, path, named_at, format, &key, err);
    if (status == 0)
        status = cache_claim(arena, corpus, folder, key, &has_claim, err);
    if (status == 0) {
        *entry = (struct cache_entry){.path = arena_printf(arena, "%s/%s.ids", folder, key)};
        b.staging = arena_printf(&b.arena, "%s/%s.partial", folder, key);
        status = find_or_build(&b, entry, err);
    }
    if (status == 0 && has_claim)
        cache_use_record(corpus, folder, key, path);
    arena_free(&b.arena);
    return status;
}
