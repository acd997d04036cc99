/* unicode.h: UTF-8, and the properties of characters as the tokenizers library sees them. */
#ifndef APT_TEXT_UNICODE_H
#define APT_TEXT_UNICODE_H

#include "text/rewrite.h"

enum { CODE_POINTS = 0x110000 };

/* The length of the longest start of the text that is UTF-8. */
int64_t utf8_valid_length(struct document text);
struct document utf8_without_mark(struct document text); /* its byte order mark */
void utf8_add(struct arena *arena, byte_list *list, int32_t code);

/* Read the character after or before *at, and move over it. A stray byte gives -1. */
int32_t utf8_next(struct document text, int64_t *at);
int32_t utf8_previous(struct document text, int64_t *at);

bool unicode_is_space(int32_t code);

/* Of a source in UTF-8. */
void unicode_nfc(struct rewrite *rewrite);
/* Letters and digits that PCRE2 may be too old to know become older ones of the same length.
 * Takes UTF-8, and gives the text itself if nothing changes. */
struct document unicode_with_stand_ins(struct arena *arena, struct document text);

#endif
