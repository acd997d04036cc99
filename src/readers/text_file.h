/*
 * text_file.h: a window that moves over a file's text, decompressed, as UTF-8 without a mark.
 *
 * A parser looks at text_file_window, and takes what is whole. If nothing is, it widens the window
 * and starts over. Widening doubles it, so that starting over costs linear time in all.
 */
#ifndef APT_READERS_TEXT_FILE_H
#define APT_READERS_TEXT_FILE_H

#include "readers/decompress.h"
#include "readers/format.h"
#include "text/encoding.h"

struct text_file {
    struct arena arena;
    struct decompressor bytes;
    struct encoding encoding;
    byte_list unconverted; /* of UTF-16 or UTF-32 */
    byte_list text;        /* the window is its end, from `taken` on */
    int taken;
    int64_t line;   /* where the window starts */
    bool has_ended; /* the window reaches the end of the file */
};

/* Refuses, by name, a file that is plainly not of the format. End with text_file_close, after a
 * failure too. */
int text_file_open(const char *path, struct loc named_at, enum data_format format,
                   struct text_file *file, struct error *err);
void text_file_close(struct text_file *file);

/* It is followed by a NUL, and lasts until the window is widened. */
struct document text_file_window(const struct text_file *file);
/* Drops the window's first bytes. */
void text_file_take(struct text_file *file, int64_t bytes);
/* Reads at least `bytes` more, unless the file ends. A window of MOST_TEXT_BYTES is refused, as
 * passing "without the end of a `unit`". */
int text_file_widen(struct text_file *file, int64_t bytes, const char *unit, struct error *err);
/* Of a byte of the window. */
struct loc text_file_place(const struct text_file *file, int64_t offset);

#endif
