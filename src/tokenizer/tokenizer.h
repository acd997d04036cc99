/* tokenizer.h: text to ids and back: by bytes, by characters, or by BPE. */
#ifndef APT_TOKENIZER_TOKENIZER_H
#define APT_TOKENIZER_TOKENIZER_H

#include "base/buffer.h"
#include "base/error.h"

enum tokenizer_kind { TOKENIZER_NONE, TOKENIZER_BYTES, TOKENIZER_CHARS, TOKENIZER_BPE };
enum { NO_TOKEN = -1 };

/* A zeroed one is of kind none. It may be copied, and all that it points to is the arena's. */
struct tokenizer {
    enum tokenizer_kind kind;
    LIST(int32_t) alphabet; /* TOKENIZER_CHARS: code points, rising */
    const struct bpe *bpe;  /* TOKENIZER_BPE */
    document_list files;    /* TOKENIZER_BPE: what it was read from, under names without a folder */
    const char *place;      /* TOKENIZER_BPE: where errors say that they are */
    /* Runs that began in checkpoint format 2 let tokenizer_config.json name the special tokens,
     * even where transformers takes those of special_tokens_map.json. They keep their end token. */
    bool has_old_precedence;
};

/* "bytes", "chars", "bpe", or "" for none. */
const char *tokenizer_name(const struct tokenizer *tokenizer);
/* The name; for BPE, "#" and a checksum of all that decides a text's ids. */
const char *tokenizer_identity(struct arena *arena, const struct tokenizer *tokenizer);
int64_t tokenizer_size(const struct tokenizer *tokenizer); /* 0 for none */

/* The ids that the files call the begin and the end token, or NO_TOKEN. */
int32_t tokenizer_begin(const struct tokenizer *tokenizer);
int32_t tokenizer_end(const struct tokenizer *tokenizer);

/* Added tokens are those that are found in a text before it is split, such as special tokens. */
bool tokenizer_is_added(const struct tokenizer *tokenizer, int32_t id);
/* NO_TOKEN if none has exactly this text. */
int32_t tokenizer_added_id(const struct tokenizer *tokenizer, struct document text);

/* `path` is "bytes", a folder, or a tokenizer.json or vocab.json with its companions beside it. */
int tokenizer_open(struct arena *arena, const char *path, struct loc named_at,
                   struct tokenizer *tokenizer, struct error *err);
bool folder_has_tokenizer(const char *folder);
/* From a tokenizer's `files`, which it borrows; it passes over other names, and reads no disk.
 * Errors place the files in `folder`. */
int tokenizer_from_files(struct arena *arena, const char *folder, document_list files,
                         struct tokenizer *tokenizer, struct error *err);
/* Takes the old precedence if that, and only that, gives this identity. */
void tokenizer_keep_identity(struct arena *arena, struct tokenizer *tokenizer,
                             const char *identity);
/* The files from which transformers gets the same ids, for bytes and chars too. */
document_list tokenizer_export(struct arena *arena, const struct tokenizer *tokenizer);
/* For beside a model that it did not come with. If the files name no class, transformers takes the
 * architecture's, which has its own rules for splitting. */
document_list tokenizer_export_with_class(struct arena *arena, const struct tokenizer *tokenizer);
/* The class that such files name, or "". */
const char *tokenizer_class(struct arena *arena, document_list files);

/* Chars, from a flag for each code point. */
struct tokenizer tokenizer_of_characters(struct arena *arena, const bool *occurs);
/* For bytes and chars, the inverse of tokenizer_name and tokenizer_alphabet. */
int tokenizer_restore(struct arena *arena, const char *name, struct document alphabet,
                      struct tokenizer *tokenizer, struct error *err);
struct document tokenizer_alphabet(struct arena *arena, const struct tokenizer *tokenizer);

/* A prompt's ids: the text's, after those that the tokenizer puts first, such as a begin token.
 * One that the text starts with is not doubled. */
int tokenizer_encode(struct arena *arena, const struct tokenizer *tokenizer, struct document text,
                     int32_t **ids, int64_t *count, struct error *err);

/* Holds back a character until all of its bytes have come. */
struct decoder {
    const struct tokenizer *tokenizer;
    bool is_at_start; /* of a text, where a space that the tokenizer put first is taken away */
    char held[4];     /* the decoder's own; it starts empty */
    int held_count;
};

/* The UTF-8 that this id completes, with U+FFFD for bytes that are no character. An id without a
 * token adds nothing, and NO_TOKEN ends the text. */
struct document decoder_next(struct arena *arena, struct decoder *decoder, int32_t id);

#endif
