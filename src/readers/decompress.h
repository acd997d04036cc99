/*
 * decompress.h: a file's bytes in order, from under gzip, zstd, xz or bzip2 if it starts as one.
 *
 * Ensures: all members or frames are read. A stream that is cut short, fails its checksum or is
 *          followed by other bytes is an error.
 */
#ifndef APT_READERS_DECOMPRESS_H
#define APT_READERS_DECOMPRESS_H

#include "base/arena.h"
#include "base/error.h"

/* A file may expand to the larger of these. Text shrinks by a factor of 3 to 20. */
#define MOST_EXPANDED_BYTES GIB
enum { MOST_EXPANSION = 500 };

struct decompressor {
    const char *path;
    const char *compression; /* "gzip" and so on; NULL for a plain file */
    int fd;
    int64_t at, size; /* bytes of the file */
    int64_t expanded;
    struct gzip *gzip;
    struct archive *archive;
};

/* End with decompressor_close, after a failure too. */
int decompressor_open(struct arena *arena, const char *path, struct loc named_at,
                      struct decompressor *decompressor, struct error *err);
/* *got is less than `bytes` only at the end. */
int decompressor_read(struct decompressor *decompressor, char *out, int64_t bytes, int64_t *got,
                      struct error *err);
void decompressor_close(struct decompressor *decompressor);

#endif
