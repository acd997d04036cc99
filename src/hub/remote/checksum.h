/* checksum.h: a large file's tag is its SHA-256, and a small one's the SHA-1 that Git gives it. */
#ifndef APT_HUB_REMOTE_CHECKSUM_H
#define APT_HUB_REMOTE_CHECKSUM_H

#include "base/error.h"

/* Another server's tags may be anything. */
bool tag_is_checksum(const char *tag);

/* Reads the file's first `size` bytes. A plain SHA-1 passes too. */
int checksum_compare(int fd, const char *path, int64_t size, const char *tag, bool *is_same,
                     struct error *err);

#endif
