/* source_text.h: finds the ids of a file of text or rows. */
#ifndef APT_SOURCES_SOURCE_TEXT_H
#define APT_SOURCES_SOURCE_TEXT_H

#include "sources/source.h"

/* Sets the file's layout, and its cache entry unless the file's own bytes are the ids. */
int source_open_text(struct arena *arena, struct data_file *file, struct corpus *corpus,
                     struct error *err);

/* Of the ids in a cache entry. */
static inline struct token_layout cached_layout(const struct cache_header *header)
{
    return (struct token_layout){
        .offset = sizeof *header, .count = header->tokens, .width = (int)header->width};
}

#endif
