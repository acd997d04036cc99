/* json_file.h: limits on the JSON that comes with weights, which is parsed whole. */
#ifndef APT_STORE_JSON_FILE_H
#define APT_STORE_JSON_FILE_H

#include "base/buffer.h"
#include "base/error.h"

/* Parsed, a value takes up to a hundred times the bytes of its text. A tensor's header has ten. */
enum { MOST_JSON_BYTES = 32 * MIB, MOST_JSON_VALUES = 2000000 };

/* Fails if the text has more values than that. */
int json_check_size(struct document text, struct error *err);
/* The file's text in UTF-8, followed by a NUL. Another known format is named for what it is. */
int json_file_read(struct arena *arena, const char *path, struct document *text, struct error *err);

#endif
