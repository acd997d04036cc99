/* pattern.h: the regular expressions that split text into words. */
#ifndef APT_TOKENIZER_PATTERN_H
#define APT_TOKENIZER_PATTERN_H

#include "base/buffer.h"
#include "base/error.h"

/* From Oniguruma's syntax to PCRE2's. What the two would read differently is refused. */
int pattern_translate(struct arena *arena, const char *written, struct loc loc,
                      const char **pattern, struct error *err);

/* A translated pattern, compiled for one thread. */
struct matcher *matcher_open(struct arena *arena, const char *pattern);
void matcher_close(struct matcher *matcher);

/* The first match at or after `from` in valid UTF-8; without one, the empty range at the end. */
int matcher_find(struct matcher *matcher, struct document text, int64_t from, struct range *match,
                 struct error *err);

#endif
