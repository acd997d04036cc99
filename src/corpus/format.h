/* format.h: what kind of file data is in. */
#ifndef APT_CORPUS_FORMAT_H
#define APT_CORPUS_FORMAT_H

#include "config/config.h"

/* What the name says, or FORMAT_AUTO. */
enum data_format format_by_ending(const char *path);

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
