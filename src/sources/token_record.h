/*
 * token_record.h: the tokenizer that made a token file, kept beside PREFIX.bin as PREFIX.tokenizer.
 *
 * Its first line is JSON: the fingerprint of the .bin, the tokenizer's identity, the path that it
 * was named by, and the names and sizes of its files. Their bytes follow.
 */
#ifndef APT_SOURCES_TOKEN_RECORD_H
#define APT_SOURCES_TOKEN_RECORD_H

#include "base/text.h"
#include "tokenizer/tokenizer.h"

#define RECORD_ENDING ".tokenizer"

struct token_record {
    const char *bin_path;
    const char *identity, *named;
    struct tokenizer tokenizer;
};

typedef LIST(struct token_record) record_list;

/* The .bin must be whole. */
int token_record_write(const char *path, const char *bin_path, const struct tokenizer *tokenizer,
                       const char *named, struct error *err);

/* Adds the file's record, unless it has none, or the list has its tokenizer already. One that was
 * written for other contents gives a warning in its place. */
int token_records_add(struct arena *arena, const char *bin_path, record_list *records,
                      name_list *notices, struct error *err);
/* The tokenizer with the most tokens, or NULL. */
const struct tokenizer *token_records_choice(record_list records);
/* Refuses a tokenizer to which the recorded ids mean something else. `used` names it. */
int token_records_check(struct arena *arena, record_list records, const struct tokenizer *tokenizer,
                        const char *used, name_list *notices, struct error *err);

#endif
