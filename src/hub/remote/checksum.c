/* checksum.c: on Nettle's hashes. */
#include "hub/remote/checksum.h"

#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>

#include "hub/name.h"
#include "os/file.h"

enum { SHA1_DIGITS = 2 * SHA1_DIGEST_SIZE, SHA256_DIGITS = 2 * SHA256_DIGEST_SIZE };

struct comparison {
    struct arena arena;
    int fd;
    const char *path, *tag;
    int64_t size;
};

bool tag_is_checksum(const char *tag)
{
    return is_hexadecimal(tag, SHA1_DIGITS) || is_hexadecimal(tag, SHA256_DIGITS);
}

static int compare(struct comparison *c, const struct nettle_hash *hash, const char *header,
                   size_t header_size, bool *is_same, struct error *err)
{
    void *state = arena_alloc(&c->arena, 1, hash->context_size);
    uint8_t *block = arena_alloc(&c->arena, MIB, 1), digest[SHA256_DIGEST_SIZE];
    char digits[SHA256_DIGITS + 1] = "";

    hash->init(state);
    hash->update(state, header_size, (const uint8_t *)header);
    for (int64_t at = 0; at < c->size; at += MIB) {
        int64_t bytes = MIN(MIB, c->size - at);

        TRY(file_read_at(c->fd, c->path, block, bytes, at, err));
        hash->update(state, (size_t)bytes, block);
    }
    hash->digest(state, hash->digest_size, digest);
    base16_encode_update(digits, hash->digest_size, digest);
    *is_same = same_text(digits, c->tag);
    return 0;
}

int checksum_compare(int fd, const char *path, int64_t size, const char *tag, bool *is_same,
                     struct error *err)
{
    struct comparison c = {.fd = fd, .path = path, .tag = tag, .size = size};
    const char *of_git = arena_printf(&c.arena, "blob %" PRId64, size); /* with its NUL */
    bool is_sha1 = strlen(tag) == SHA1_DIGITS;
    int status = is_sha1 ? compare(&c, &nettle_sha1, of_git, strlen(of_git) + 1, is_same, err) : 0;

    if (status == 0 && (!is_sha1 || !*is_same))
        status = compare(&c, is_sha1 ? &nettle_sha1 : &nettle_sha256, "", 0, is_same, err);
    arena_free(&c.arena);
    return status;
}
