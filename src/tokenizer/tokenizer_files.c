/* tokenizer_files.c: finds and reads a tokenizer's files. */
#include "tokenizer/tokenizer_files.h"

#include "base/encoding.h"
#include "base/file.h"
#include "tokenizer/bpe.h"

const char *const tokenizer_file_names[TOKENIZER_FILES] = {
    [FILE_TOKENIZER] = "tokenizer.json",     [FILE_VOCAB] = "vocab.json",
    [FILE_CONFIG] = "tokenizer_config.json", [FILE_SPECIAL] = "special_tokens_map.json",
    [FILE_ADDED] = "added_tokens.json",      [FILE_MERGES] = "merges.txt",
    [FILE_TEMPLATE] = "chat_template.jinja",
};

/* The name of a file that shows another kind of tokenizer, or NULL. */
static const char *foreign_file(struct arena *arena, const char *folder)
{
    static const char *const names[] = {"tokenizer.model", "spiece.model", "vocab.txt"};

    for (int i = 0; i < COUNT(names); i++)
        if (path_exists(path_join(arena, folder, names[i])))
            return names[i];
    return NULL;
}

bool folder_has_tokenizer(const char *folder)
{
    struct arena arena = {0};
    bool found = foreign_file(&arena, folder) != NULL;

    for (int i = FILE_TOKENIZER; i <= FILE_VOCAB; i++)
        found |= path_exists(path_join(&arena, folder, tokenizer_file_names[i]));
    arena_free(&arena);
    return found;
}

static int add_file(struct arena *arena, const char *path, enum tokenizer_file kind,
                    struct loc named_at, document_list *files, struct error *err)
{
    struct document file = {tokenizer_file_names[kind]};
    char *text;

    TRY(file_read_at_most(arena, path, named_at, MOST_TEXT_BYTES, &text, &file.size, err));
    TRY(encoding_to_utf8(arena, path, &text, &file.size, err));
    file.text = text;
    PUSH(arena, *files, file);
    return 0;
}

/* Those that exist, of the files whose paths are the prefix and a known name. */
static int add_files(struct arena *arena, const char *prefix, enum tokenizer_file first,
                     struct loc named_at, document_list *files, struct error *err)
{
    for (enum tokenizer_file kind = first; kind < TOKENIZER_FILES; kind++) {
        const char *path = arena_printf(arena, "%s%s", prefix, tokenizer_file_names[kind]);

        if (path_exists(path))
            TRY(add_file(arena, path, kind, named_at, files, err));
    }
    return 0;
}

static int refuse_foreign(const char *path, struct error *err)
{
    return FAIL(err, IN_FILE(path),
                "a %s tokenizer is not supported, only byte-level BPE from tokenizer.json, or from "
                "vocab.json with merges.txt; make token files with another tool",
                ends_with(path, ".txt") ? "WordPiece" : "SentencePiece or tiktoken");
}

static int open_folder(struct arena *arena, const char *folder, struct loc named_at,
                       struct tokenizer *tokenizer, struct error *err)
{
    const char *foreign = foreign_file(arena, folder);
    document_list files = {0};

    TRY(add_files(arena, arena_printf(arena, "%s/", folder), FILE_TOKENIZER, named_at, &files,
                  err));
    for (int i = FILE_TOKENIZER; files.count > 0 && i <= FILE_VOCAB; i++)
        if (files.at[0].name == tokenizer_file_names[i])
            return tokenizer_from_files(arena, folder, files, tokenizer, err);
    if (foreign)
        return refuse_foreign(path_join(arena, folder, foreign), err);
    return FAIL(err, named_at, "%s has no tokenizer.json, and no vocab.json with merges.txt",
                folder);
}

int tokenizer_open(struct arena *arena, const char *path, struct loc named_at,
                   struct tokenizer *tokenizer, struct error *err)
{
    document_list files = {0};

    *tokenizer = (struct tokenizer){TOKENIZER_BYTES};
    if (same_text(path, "bytes"))
        return 0;
    if (path_is_folder(path))
        return open_folder(arena, path, named_at, tokenizer, err);
    if (!path_exists(path))
        return FAIL(err, named_at,
                    "there is no tokenizer at %s; name a folder, a tokenizer.json or a vocab.json",
                    path);
    if (ends_with(path, ".model") || ends_with(path, ".tiktoken") || ends_with(path, "vocab.txt"))
        return refuse_foreign(path, err);
    for (enum tokenizer_file kind = 0; files.count == 0 && kind < TOKENIZER_FILES; kind++)
        if (ends_with(path, tokenizer_file_names[kind]))
            TRY(add_files(
                arena,
                arena_strndup(arena, path, strlen(path) - strlen(tokenizer_file_names[kind])),
                kind == FILE_VOCAB || kind == FILE_MERGES ? FILE_VOCAB : FILE_TOKENIZER, named_at,
                &files, err));
    if (files.count == 0)
        TRY(add_file(arena, path, FILE_TOKENIZER, named_at, &files, err));
    return tokenizer_from_files(arena, path, files, tokenizer, err);
}

void tokenizer_set_template(struct arena *arena, struct tokenizer *tokenizer,
                            struct document source)
{
    struct bpe *bpe = arena_copy(arena, tokenizer->bpe, 1, sizeof *bpe);
    document_list files = {0};

    bpe->chat_template = source;
    bpe->tool_template = (struct document){0};
    source.name = tokenizer_file_names[FILE_TEMPLATE];
    EACH (file, tokenizer->files)
        if (!same_text(file.name, source.name))
            PUSH(arena, files, file);
    PUSH(arena, files, source);
    tokenizer->bpe = bpe;
    tokenizer->files = files;
}
