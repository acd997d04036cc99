/* tokenizer.h: text to ids and back, by bytes or by characters. */
#ifndef APT_DATA_TOKENIZER_H
#define APT_DATA_TOKENIZER_H

#include "base/arena.h"
#include "base/error.h"

enum tokenizer_kind { TOKENIZER_NONE, TOKENIZER_BYTES, TOKENIZER_CHARS };

/* A text, with the name that errors give it. It may hold NUL bytes. */
struct document {
    const char *name, *text;
    int64_t size;
};

struct tokenizer {
    enum tokenizer_kind kind;
    LIST(int32_t) alphabet; /* TOKENIZER_CHARS: code points, rising */
};

/* "bytes", "chars", or "" for none. */
const char *tokenizer_name(const struct tokenizer *tokenizer);
int64_t tokenizer_size(const struct tokenizer *tokenizer); /* 0 for none */

/* The characters that occur in the documents, which must be UTF-8. */
int tokenizer_from_text(struct arena *arena, const struct document *documents, int count,
                        struct tokenizer *tokenizer, struct error *err);
/* The inverse of tokenizer_name and tokenizer_alphabet. */
int tokenizer_restore(struct arena *arena, const char *name, struct document alphabet,
                      struct tokenizer *tokenizer, struct error *err);
struct document tokenizer_alphabet(struct arena *arena, const struct tokenizer *tokenizer);

int tokenizer_encode(struct arena *arena, const struct tokenizer *tokenizer, struct document text,
                     int32_t **ids, int64_t *count, struct error *err);
/* Gives the number of bytes written. id must be below the tokenizer's size. */
int tokenizer_decode(const struct tokenizer *tokenizer, int32_t id, char bytes[4]);

#endif
