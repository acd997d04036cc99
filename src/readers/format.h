/* format.h: what kind of file data is in. */
#ifndef APT_READERS_FORMAT_H
#define APT_READERS_FORMAT_H

#include "base/buffer.h"
#include "base/text.h"
#include "config/config.h"

/* Such as ".gz", as a part of the path; else "". */
const char *compression_ending(const char *path);
/* What the name says before that, or FORMAT_AUTO. */
enum data_format format_by_ending(const char *path);

/* By the start of a text. */
bool looks_like_json(struct document start);

/* Fails if the path is a folder, and says what in it to name instead. */
int format_refuse_folder(struct arena *arena, const char *path, struct loc named_at,
                         struct error *err);
/* Fails if the file's first bytes tell what it is, and says what. */
int format_refuse_known(const char *path, bool may_be_ids, struct error *err);

static inline bool format_has_rows(enum data_format format)
{
    return format == FORMAT_JSONL || format == FORMAT_JSON || format == FORMAT_PARQUET ||
           format == FORMAT_CSV || format == FORMAT_TSV;
}

/* Whether it goes through the tokenizer. */
static inline bool format_is_text(enum data_format format)
{
    return format == FORMAT_TEXT || format_has_rows(format);
}

#endif
