/* tokenizer_open.c: finds and reads a tokenizer's files, and names those of other kinds. */
#include "os/file.h"
#include "os/signature.h"
#include "text/encoding.h"
#include "tokenizer/tokenizer_files.h"

#define TO_CONVERT "with transformers, AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)"

/* The name of a file that shows another kind of tokenizer, or NULL. */
static const char *foreign_file(struct arena *arena, const char *folder)
{
    static const char *const names[] = {
        "tokenizer.model", "spiece.model", "sentencepiece.bpe.model",
        "vocab.txt",       "tekken.json",  "qwen.tiktoken"};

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

/* Its lines are a token in base64, a space and a rank, from 0. */
static bool is_tiktoken(struct document file)
{
    size_t token =
        strspn(file.text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=");

    return token > 0 && token % 4 == 0 && starts_with(file.text + token, " 0") &&
           strchr("\r\n", file.text[token + 2]);
}

/* A protocol buffer that starts with a list of pieces, each of which starts with its text. */
static bool is_sentencepiece(struct document file)
{
    return file.size > 4 && file.text[0] == '\n' && file.text[2] == '\n' &&
           file.text[1] > file.text[3] && file.text[3] > 0 && file.size > 4 + file.text[3] &&
           file.text[4 + file.text[3]] == '\x15';
}

static int refuse_by_content(struct document file, struct error *err)
{
    if (is_tiktoken(file))
        return FAIL(err, IN_FILE(file.name),
                    "this is a tiktoken file, which lacks the pattern and the special tokens; use "
                    "the tokenizer.json of the model's Hugging Face folder");
    if (is_sentencepiece(file))
        return FAIL(err, IN_FILE(file.name),
                    "this is a SentencePiece model, and a tokenizer.json is needed; " TO_CONVERT
                    " writes one");
    return 0;
}

int tokenizer_read_file(struct arena *arena, const char *path, struct loc named_at, int64_t limit,
                        struct document *file, struct error *err)
{
    const struct signature *signature = signature_of_file(path);
    char *text;

    /* A template may start as a page does. */
    if (signature && !(signature->is_text && ends_with(path, ".jinja")))
        return FAIL(err, IN_FILE(path), "this is %s; %s", signature->name, signature->advice);
    TRY(file_read_at_most(arena, path, named_at, limit, &text, &file->size, err));
    TRY(encoding_to_utf8(arena, path, &text, &file->size, err));
    file->name = path;
    file->text = text;
    return 0;
}

static int add_file(struct arena *arena, const char *path, enum tokenizer_file kind,
                    struct loc named_at, document_list *files, struct error *err)
{
    struct document file = {0};
    char *bytes;

    if (kind == FILE_SENTENCEPIECE) {
        TRY(file_read_at_most(arena, path, named_at, MOST_TEXT_BYTES, &bytes, &file.size, err));
        file.text = bytes;
    } else {
        TRY(tokenizer_read_file(arena, path, named_at, MOST_TEXT_BYTES, &file, err));
    }
    if (kind <= FILE_VOCAB)
        TRY(refuse_by_content(file, err));
    files_put(arena, files, kind, file);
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

static int refuse_foreign(struct arena *arena, const char *path, struct error *err)
{
    struct document file;

    TRY(tokenizer_read_file(arena, path, NOWHERE, MOST_TEXT_BYTES, &file, err));
    TRY(refuse_by_content(file, err));
    if (ends_with(path, ".txt"))
        return FAIL(err, IN_FILE(path),
                    "a WordPiece tokenizer is not supported, only BPE; make token files with "
                    "another tool");
    return FAIL(err, IN_FILE(path),
                "this is a %s file, and a tokenizer.json is needed; " TO_CONVERT " writes one",
                ends_with(path, ".json") ? "Mistral tekken" : "SentencePiece or tiktoken");
}

static int open_folder(struct arena *arena, const char *folder, struct loc named_at,
                       struct tokenizer *tokenizer, struct error *err)
{
    const char *foreign = foreign_file(arena, folder);
    document_list files = {0};

    TRY(add_files(arena, arena_printf(arena, "%s/", folder), FILE_TOKENIZER, named_at, &files,
                  err));
    for (enum tokenizer_file i = FILE_TOKENIZER; i <= FILE_VOCAB; i++)
        if (files_find(files, i).text) {
            TRY(tokenizer_from_files(arena, folder, files, tokenizer, err));
            return tokenizer_gather_templates(arena, folder, tokenizer, err);
        }
    if (foreign)
        return refuse_foreign(arena, path_join(arena, folder, foreign), err);
    return FAIL(err, named_at, "%s has no tokenizer.json, and no vocab.json with merges.txt",
                folder);
}

int tokenizer_open(struct arena *arena, const char *path, struct loc named_at,
                   struct tokenizer *tokenizer, struct error *err)
{
    document_list files = {0};

    *tokenizer = (struct tokenizer){.kind = TOKENIZER_BYTES};
    if (same_text(path, "bytes"))
        return 0;
    if (path_is_folder(path))
        return open_folder(arena, path, named_at, tokenizer, err);
    if (!path_exists(path))
        return FAIL(err, named_at,
                    "there is no tokenizer at %s; name a folder, a tokenizer.json or a vocab.json",
                    path);
    if (ends_with(path, ".model") || ends_with(path, ".tiktoken") || ends_with(path, "vocab.txt") ||
        ends_with(path, "tekken.json"))
        return refuse_foreign(arena, path, err);
    for (enum tokenizer_file kind = 0; files.count == 0 && kind < TOKENIZER_FILES; kind++)
        if (ends_with(path, tokenizer_file_names[kind]))
            TRY(add_files(
                arena,
                arena_strndup(arena, path, strlen(path) - strlen(tokenizer_file_names[kind])),
                kind == FILE_VOCAB || kind == FILE_MERGES ? FILE_VOCAB : FILE_TOKENIZER, named_at,
                &files, err));
    if (files.count == 0)
        TRY(add_file(arena, path, FILE_TOKENIZER, named_at, &files, err));
    TRY(tokenizer_from_files(arena, path, files, tokenizer, err));
    for (int kind = 0; kind < TOKENIZER_FILES; kind++)
        if (same_text(path_name(path), tokenizer_file_names[kind]))
            return tokenizer_gather_templates(arena, path_folder(arena, path), tokenizer, err);
    return 0;
}
