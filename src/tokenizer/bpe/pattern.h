/* pattern.h: the regular expressions that split text into words. */
#ifndef APT_TOKENIZER_BPE_PATTERN_H
#define APT_TOKENIZER_BPE_PATTERN_H

#include "base/buffer.h"
#include "base/error.h"

enum { MOST_PATTERN_BYTES = 4096 };

#define GPT2_PATTERN \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define GPT4_PATTERN(number)                                             \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" number \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define LLAMA3_PATTERN GPT4_PATTERN("\\p{N}{1,3}")
#define QWEN2_PATTERN GPT4_PATTERN("\\p{N}")
/* In PCRE2's syntax. The library's Digits step also knows those of Unicode 17. */
#define DIGIT_PATTERN "[\\p{N}\\x{11DE0}-\\x{11DE9}\\x{16FF4}-\\x{16FF6}]"

/* From Oniguruma's syntax to PCRE2's. What the two would read differently is refused. */
int pattern_translate(struct arena *arena, const char *written, struct loc loc,
                      const char **pattern, struct error *err);

/* A translated pattern, compiled for one thread. */
struct matcher *matcher_open(struct arena *arena, const char *pattern);
void matcher_close(struct matcher *matcher);

/* A pattern may take a fixed number of steps for each text, and more for each byte that it reaches.
 * This starts a text, whose pieces are then each searched from 0 on. */
void matcher_renew(struct matcher *matcher);
/* The first match at or after `from` in valid UTF-8; without one, the empty range at the end. */
int matcher_find(struct matcher *matcher, struct document text, int64_t from, struct range *match,
                 struct error *err);

#endif
