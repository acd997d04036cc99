/* encoding.h: text files as editors save them, to UTF-8. */
#ifndef APT_TEXT_ENCODING_H
#define APT_TEXT_ENCODING_H

#include "base/buffer.h"
#include "base/error.h"

/* What a file's byte-order mark says; without one, the file is taken for UTF-8. */
struct encoding {
    const char *name; /* as iconv knows it; NULL for UTF-8 */
    int mark_bytes;
};

/* The first four bytes are enough. */
struct encoding encoding_of(const char *head, int64_t size);

/* Converts the start of *rest, and leaves in it what is not a whole character: one that is cut off
 * by its end, or one that is broken and all that follows. *out is followed by a NUL. */
int encoding_convert(struct arena *arena, struct encoding encoding, struct document *rest,
                     struct document *out, struct error *err);
/* Always -1. */
int encoding_refuse(struct encoding encoding, struct loc loc, struct error *err);

/* Replaces a whole file's contents by the same text in UTF-8, without a mark and followed by a NUL.
 * UTF-8 itself is neither copied nor checked. `file` is for errors. */
int encoding_to_utf8(struct arena *arena, const char *file, char **text, int64_t *size,
                     struct error *err);

#endif
