/* token_file.h: finds the ids in llm.c's shards and Megatron's pairs, and writes the latter. */
#ifndef APT_SOURCES_TOKEN_FILE_H
#define APT_SOURCES_TOKEN_FILE_H

#include "corpus/draft.h"
#include "os/output.h"
#include "tokenizer/tokenizer.h"

struct token_layout {
    int64_t offset, count; /* the first id's byte, and the ids */
    int width;             /* 1, 2, 4 or 8 bytes */
    bool is_signed;
};

/* Megatron's pair is named by either file, or by what they share. */
const char *megatron_path(struct arena *arena, const char *path, const char *ending);

/* By the first word alone, which is also true of llm.c's evaluation files. */
bool llmc_has_magic(int fd);
/* Both check the header against the sizes of the files. */
int llmc_check_header(int fd, const char *path, struct token_layout *layout, struct error *err);
/* fd is the .idx. Of a very long one, the first sequences and the last are looked at. */
int megatron_check_index(int fd, const char *path, int64_t bin_bytes, struct token_layout *layout,
                         struct error *err);

/* The caller sets prefix, tokenizer and tokenizer_path. */
struct megatron_writer {
    const char *prefix;
    const struct tokenizer *tokenizer;
    const char *tokenizer_path; /* as the user named it */
    struct output output;
    const char *record_path;
    struct draft bin, index;
    int64_t sequences, tokens;
    int32_t length; /* of the sequence in hand */
};

/* Writes the pair and its record (token_record.h). Older files of those names stay until
 * megatron_commit. Always end with megatron_close. */
int megatron_begin(struct arena *arena, struct megatron_writer *writer, struct error *err);
int megatron_add(struct megatron_writer *writer, const int32_t *ids, int count, bool ends_document,
                 struct error *err);
int megatron_commit(struct megatron_writer *writer, struct error *err);
void megatron_close(struct megatron_writer *writer);

#endif
