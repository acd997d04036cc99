/* tokenizer_files.h: the files of a Hugging Face folder that make up its tokenizer. Checkpoints and
 * exports carry nothing else of it, so every change to a tokenizer is a change to them. */
#ifndef APT_TOKENIZER_TOKENIZER_FILES_H
#define APT_TOKENIZER_TOKENIZER_FILES_H

#include "text/json.h"
#include "tokenizer/tokenizer.h"

enum tokenizer_file {
    FILE_TOKENIZER,
    FILE_VOCAB,
    FILE_CONFIG,
    FILE_SPECIAL,
    FILE_ADDED,
    FILE_MERGES, /* from here on they are not JSON */
    FILE_TEMPLATE,
    FILE_SENTENCEPIECE, /* only carried, for llama.cpp's converter */
    TOKENIZER_FILES
};

extern const char *const tokenizer_file_names[TOKENIZER_FILES];

/* The text is NULL if there is none. */
struct document files_find(document_list files, enum tokenizer_file kind);
/* Of a tokenizer that has opened. The caller frees it. An absent file is an empty object. */
json_t *files_json(document_list files, enum tokenizer_file kind);
/* Both make a new list. A NULL text removes the file; `root` is freed. */
void files_put(struct arena *arena, document_list *files, enum tokenizer_file kind,
               struct document contents);
void files_put_json(struct arena *arena, document_list *files, enum tokenizer_file kind,
                    json_t *root);

/* Takes this as the only chat template. */
void tokenizer_set_template(struct arena *arena, struct tokenizer *tokenizer,
                            struct document source);
/* Removes from the JSON files any template that chat_template.jinja overrides, since other tools
 * look there first. */
void files_drop_old_templates(struct arena *arena, document_list *files);
/* Takes in the templates that lie beside its files in `folder`. */
int tokenizer_gather_templates(struct arena *arena, const char *folder, struct tokenizer *tokenizer,
                               struct error *err);
/* Reads a text file of a tokenizer, unless its first bytes show that it is something else. */
int tokenizer_read_file(struct arena *arena, const char *path, struct loc named_at, int64_t limit,
                        struct document *file, struct error *err);

/* Appends special tokens to a BPE. None may be an added token yet, or occur twice. One that is in
 * the vocabulary keeps its id. */
int tokenizer_add_tokens(struct arena *arena, struct tokenizer *tokenizer, document_list texts,
                         struct error *err);

/* A new list of the special tokens without a name, from the config and special_tokens_map.json. */
json_t *special_token_list(const json_t *config, const json_t *map, bool has_old_precedence);

/* Reads its files again, after a change to them or to has_old_precedence. */
int tokenizer_reread(struct arena *arena, struct tokenizer *tokenizer, struct error *err);

/* True if this tokenizer.json is what tokenizer_export writes for bytes or for chars. */
bool tokenizer_recognize(struct arena *arena, json_t *root, struct tokenizer *tokenizer);

#endif
