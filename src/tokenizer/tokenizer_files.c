/* tokenizer_files.c: a tokenizer's files as a list, and changes to it. */
#include "tokenizer/tokenizer_files.h"

#include <stdlib.h>

#include "base/text.h"
#include "text/unicode.h"

const char *const tokenizer_file_names[TOKENIZER_FILES] = {
    [FILE_TOKENIZER] = "tokenizer.json",     [FILE_VOCAB] = "vocab.json",
    [FILE_CONFIG] = "tokenizer_config.json", [FILE_SPECIAL] = "special_tokens_map.json",
    [FILE_ADDED] = "added_tokens.json",      [FILE_MERGES] = "merges.txt",
    [FILE_TEMPLATE] = "chat_template.jinja", [FILE_SENTENCEPIECE] = "tokenizer.model",
};

struct document files_find(document_list files, enum tokenizer_file kind)
{
    EACH (file, files)
        if (same_text(file.name, tokenizer_file_names[kind]))
            return file;
    return (struct document){0};
}

json_t *files_json(document_list files, enum tokenizer_file kind)
{
    struct document file = files_find(files, kind);
    json_error_t checked_when_opened;

    return file.text ? json_parse(utf8_without_mark(file), &checked_when_opened) : json_object();
}

void files_put(struct arena *arena, document_list *files, enum tokenizer_file kind,
               struct document contents)
{
    document_list changed = {0};

    contents.name = tokenizer_file_names[kind];
    EACH (file, *files) {
        if (!same_text(file.name, contents.name))
            PUSH(arena, changed, file);
        else if (contents.text)
            PUSH(arena, changed, contents);
    }
    if (contents.text && !files_find(changed, kind).text)
        PUSH(arena, changed, contents);
    *files = changed;
}

void files_put_json(struct arena *arena, document_list *files, enum tokenizer_file kind,
                    json_t *root)
{
    char *dumped = json_dumps(root, JSON_INDENT(2));

    files_put(arena, files, kind, text_of(arena_printf(arena, "%s\n", dumped)));
    free(dumped);
    json_decref(root);
}
