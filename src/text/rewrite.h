/* rewrite.h: a text with some parts replaced, and the way back from its offsets to the source's. */
#ifndef APT_TEXT_REWRITE_H
#define APT_TEXT_REWRITE_H

#include "base/buffer.h"

struct edit {
    struct range source, result;
};

/* The caller sets arena, source and keeps_edits. */
struct rewrite {
    struct arena *arena;
    struct document source;
    bool keeps_edits; /* for rewrite_restore */
    byte_list result;
    int64_t copied; /* bytes of the source */
    LIST(struct edit) edits;
};

/* Parts are replaced from left to right. */
void rewrite_replace(struct rewrite *rewrite, struct range part, struct document with);
void rewrite_replace_all(struct rewrite *rewrite, struct document from, struct document to);
/* The result, which is the source itself if nothing was replaced. */
struct document rewrite_finish(struct rewrite *rewrite);

/* Turns rising offsets in the result into offsets in the source. One that lies within a
 * replacement stays within the part that it replaced. */
void rewrite_restore(const struct rewrite *rewrite, int32_t *offsets, int count);

#endif
