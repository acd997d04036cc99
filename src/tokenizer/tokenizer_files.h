/* tokenizer_files.h: the files of a Hugging Face folder that make up its tokenizer. */
#ifndef APT_TOKENIZER_TOKENIZER_FILES_H
#define APT_TOKENIZER_TOKENIZER_FILES_H

#include "base/json.h"
#include "tokenizer/tokenizer.h"

enum tokenizer_file {
    FILE_TOKENIZER,
    FILE_VOCAB,
    FILE_CONFIG,
    FILE_SPECIAL,
    FILE_ADDED,
    FILE_MERGES, /* from here on they are not JSON */
    FILE_TEMPLATE,
    TOKENIZER_FILES
};

extern const char *const tokenizer_file_names[TOKENIZER_FILES];

/* Takes the file as the chat template, so that checkpoints and exports carry it. */
void tokenizer_set_template(struct arena *arena, struct tokenizer *tokenizer,
                            struct document source);

/* True if this tokenizer.json is what tokenizer_export writes for bytes or for chars. */
bool tokenizer_recognize(struct arena *arena, json_t *root, struct tokenizer *tokenizer);

#endif
