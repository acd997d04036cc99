/* decompress.c: libarchive's raw format; but zlib for gzip, whose CRC libarchive does not check. */
#include "readers/decompress.h"

#include <archive.h>
#include <unistd.h>
#include <zlib.h>

#include "os/file.h"

enum { BLOCK_BYTES = 64 * 1024, GZIP_ONLY = 16 + MAX_WBITS };

struct gzip {
    z_stream stream;
    bool is_between_members;
    Bytef block[BLOCK_BYTES];
};

static int damaged(const struct decompressor *d, const char *reason, struct error *err)
{
    if (reason && strstr(reason, "Frame requires too much memory"))
        return FAIL(err, IN_FILE(d->path),
                    "its zstd window is over 128 MiB, which is the limit; unpack it with zstd -d "
                    "--long=31, and compress it without --long");
    return FAIL(err, IN_FILE(d->path),
                "its %s stream is damaged or cut short (%s); fetch or compress it again",
                d->compression ? d->compression : "compressed", reason ? reason : "no end");
}

static int open_gzip(struct arena *arena, struct decompressor *d, struct error *err)
{
    d->compression = "gzip";
    d->gzip = NEW(arena, struct gzip);
    if (inflateInit2(&d->gzip->stream, GZIP_ONLY) != Z_OK)
        return FAIL(err, IN_FILE(d->path), "there is no memory to decompress it");
    return 0;
}

static int open_archive(struct decompressor *d, struct error *err)
{
    struct archive *archive = archive_read_new();
    struct archive_entry *only;

    d->archive = archive;
    archive_read_support_filter_zstd(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_format_raw(archive);
    archive_read_support_format_empty(archive);
    if (archive_read_open_fd(archive, d->fd, BLOCK_BYTES) != ARCHIVE_OK)
        return damaged(d, archive_error_string(archive), err);
    if (archive_filter_code(archive, 0) == ARCHIVE_FILTER_NONE)
        return 0;
    d->compression = archive_filter_name(archive, 0);
    if (archive_read_next_header(archive, &only) < ARCHIVE_OK)
        return damaged(d, archive_error_string(archive), err);
    return 0;
}

int decompressor_open(struct arena *arena, const char *path, struct loc named_at,
                      struct decompressor *d, struct error *err)
{
    char magic[3] = "";

    *d = (struct decompressor){.path = path, .fd = -1};
    TRY(file_open(path, named_at, &d->fd, &d->size, err));
    TRY(file_read_at(d->fd, path, magic, MIN(d->size, COUNT(magic)), 0, err));
    return memcmp(magic, "\x1f\x8b\x08", sizeof magic) == 0 ? open_gzip(arena, d, err)
                                                            : open_archive(d, err);
}

static int read_plain(struct decompressor *d, void *out, int64_t bytes, int64_t *got,
                      struct error *err)
{
    *got = MIN(bytes, d->size - d->at);
    TRY(file_read_at(d->fd, d->path, out, *got, d->at, err));
    d->at += *got;
    return 0;
}

static int read_gzip(struct decompressor *d, char *out, int64_t bytes, int64_t *got,
                     struct error *err)
{
    z_stream *stream = &d->gzip->stream;

    stream->next_out = (Bytef *)out;
    stream->avail_out = (uInt)bytes;
    while (stream->avail_out > 0) {
        if (stream->avail_in == 0) {
            int64_t filled;

            TRY(read_plain(d, d->gzip->block, BLOCK_BYTES, &filled, err));
            if (filled == 0 && d->gzip->is_between_members)
                break;
            stream->next_in = d->gzip->block;
            stream->avail_in = (uInt)filled;
        }

        int result = inflate(stream, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END)
            return damaged(d, stream->msg, err);
        d->gzip->is_between_members = result == Z_STREAM_END;
        if (result == Z_STREAM_END)
            inflateReset(stream);
    }
    *got = bytes - stream->avail_out;
    return 0;
}

static int read_archive(struct decompressor *d, char *out, int64_t bytes, int64_t *got,
                        struct error *err)
{
    bool has_ended = archive_format(d->archive) == ARCHIVE_FORMAT_EMPTY;

    for (*got = 0; !has_ended && *got < bytes;) {
        la_ssize_t part = archive_read_data(d->archive, out + *got, (size_t)(bytes - *got));

        if (part < 0)
            return damaged(d, archive_error_string(d->archive), err);
        *got += part;
        has_ended = part == 0;
    }
    d->at = archive_filter_bytes(d->archive, -1);
    if (has_ended && d->at < d->size)
        return damaged(d, "other bytes follow it", err);
    return 0;
}

int decompressor_read(struct decompressor *d, char *out, int64_t bytes, int64_t *got,
                      struct error *err)
{
    if (!d->compression)
        return read_plain(d, out, bytes, got, err);
    TRY((d->gzip ? read_gzip : read_archive)(d, out, bytes, got, err));
    d->expanded += *got;
    if (d->expanded > MOST_EXPANDED_BYTES && d->expanded / MOST_EXPANSION > d->size)
        return FAIL(err, IN_FILE(d->path),
                    "it expands to over %s and %d times its size, which is the limit; if that is "
                    "as it should be, unpack it",
                    format_bytes(MOST_EXPANDED_BYTES).text, MOST_EXPANSION);
    return 0;
}

void decompressor_close(struct decompressor *d)
{
    if (d->gzip)
        inflateEnd(&d->gzip->stream);
    archive_read_free(d->archive);
    if (d->fd >= 0)
        close(d->fd);
    *d = (struct decompressor){.fd = -1};
}
