/* text_file.h: reads a text file piece by piece, as UTF-8 without a byte-order mark. */
#ifndef APT_CORPUS_TEXT_FILE_H
#define APT_CORPUS_TEXT_FILE_H

#include "base/buffer.h"
#include "base/encoding.h"

struct text_file {
    const char *path;
    int fd;
    struct encoding encoding;
    char mark[4];
    int64_t at, size; /* bytes of the file */
};

/* Refuses what is plainly no text, such as a compressed file. After success, close `fd`. */
int text_file_open(const char *path, struct loc named_at, struct text_file *file,
                   struct error *err);
/* Appends the next piece, of about `bytes` bytes of the file. */
int text_file_read(struct arena *arena, struct text_file *file, int64_t bytes, byte_list *text,
                   struct error *err);

#endif
