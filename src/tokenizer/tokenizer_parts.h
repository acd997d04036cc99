/* tokenizer_parts.h: a tokenizer's files, parsed, while tokenizer_assemble.c joins them. */
#ifndef APT_TOKENIZER_TOKENIZER_PARTS_H
#define APT_TOKENIZER_TOKENIZER_PARTS_H

#include "base/text.h"
#include "tokenizer/bpe/bpe.h"
#include "tokenizer/tokenizer_files.h"

#define GPT2_END "<|endoftext|>"

struct parts {
    struct arena *arena;
    struct error *err;
    struct document files[TOKENIZER_FILES]; /* named by their paths; the text is NULL if absent */
    json_t *json[TOKENIZER_FILES];
    json_t *extra; /* added tokens that tokenizer.json may not list */
    json_t *named; /* the special tokens that have names, by those */
    bool has_old_precedence;
};

/* From tokenizer_config.json or special_tokens_map.json, as transformers would; or NULL. */
json_t *parts_setting(const struct parts *p, const char *key);

/* The steps, in their order. This one fills `named` and `extra`. */
int parts_list_specials(struct parts *p);
/* Without a tokenizer.json: makes the one that the tokenizer's class stands for. */
int parts_convert_older(struct parts *p);
/* Once the BPE is read: sets its `begin`, `end` and `named`. */
void parts_name_tokens(struct parts *p, struct bpe *bpe);
/* Without a tokenizer.json: follows add_bos_token and add_eos_token, as a post-processor would. */
void parts_surround(struct parts *p, struct bpe *bpe);

#endif
