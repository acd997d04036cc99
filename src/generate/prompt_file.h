/* prompt_file.h: rows of JSON with a prompt each, which are written out with their completions. */
#ifndef APT_GENERATE_PROMPT_FILE_H
#define APT_GENERATE_PROMPT_FILE_H

#include "base/buffer.h"
#include "base/error.h"

struct prompt_row {
    struct loc loc;
    struct document json, prompt;
    byte_list completion;
    bool is_complete;
};

struct prompt_file {
    struct arena *arena;
    LIST(struct prompt_row) rows;
    int printed;
};

/* "-" is the standard input. */
int prompt_file_read(struct arena *arena, const char *path, struct prompt_file *file,
                     struct error *err);
/* A generation's `write`. It prints each row once all before it are complete. */
bool prompt_file_write(void *file, int row, struct document text, bool is_last);

#endif
