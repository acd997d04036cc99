/* index.c: the bytes as an llm.c shard, or as a .bin's size in 8 bytes and its Megatron index. */
#include <unistd.h>

#include "fuzz.h"
#include "sources/token_file.h"

static int check(struct trial *t, bool is_megatron)
{
    int64_t skipped = is_megatron ? sizeof(int64_t) : 0, bytes = t->size, size;
    const char *path = trial_write(t, "tokens", t->data + skipped, t->size - skipped);
    struct token_layout layout;
    int fd;

    memcpy(&bytes, t->data, (size_t)skipped);
    TRY(file_open(path, NOWHERE, &fd, &size, &t->err));

    int status = is_megatron ? megatron_check_index(fd, path, bytes, &layout, &t->err)
                             : llmc_check_header(fd, path, &layout, &t->err);
    close(fd);
    TRY(status);
    assert(layout.count >= 0 && layout.offset + layout.count * layout.width == bytes);
    return 0;
}

int fuzz_one(struct trial *t)
{
    if (t->size >= (int64_t)sizeof(int64_t) && check(t, true) == 0)
        return 0;
    return check(t, false);
}
