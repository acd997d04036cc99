/* tokenizer_export.c: files for transformers. Bytes and chars become a BPE without merges. */
#include <stdlib.h>

#include "base/text.h"
#include "base/unicode.h"
#include "tokenizer/bpe.h"
#include "tokenizer/tokenizer_files.h"

static json_t *describe(const struct tokenizer *tokenizer)
{
    bool is_bytes = tokenizer->kind == TOKENIZER_BYTES;
    json_t *vocab = json_object(), *byte_level = NULL;
    struct arena arena = {0};

    for (int id = 0; id < (is_bytes ? 256 : tokenizer->alphabet.count); id++) {
        byte_list entry = {0};

        utf8_add(&arena, &entry, is_bytes ? bpe_symbol(id) : tokenizer->alphabet.at[id]);
        json_object_setn_new(vocab, entry.at, (size_t)entry.count, json_integer(id));
    }
    arena_free(&arena);
    if (is_bytes)
        byte_level = json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", 0,
                               "trim_offsets", 0, "use_regex", 0);
    return json_pack("{ss s[] so? so s{ss so s[]}}", "version", "1.0", "added_tokens",
                     "pre_tokenizer", byte_level, "decoder",
                     is_bytes ? json_copy(byte_level) : json_pack("{ss}", "type", "Fuse"), "model",
                     "type", "BPE", "vocab", vocab, "merges");
}

static struct document file_of(struct arena *arena, enum tokenizer_file kind, json_t *root)
{
    char *dumped = json_dumps(root, JSON_INDENT(2));
    struct document file = text_of(arena_printf(arena, "%s\n", dumped));

    file.name = tokenizer_file_names[kind];
    free(dumped);
    json_decref(root);
    return file;
}

static json_t *parsed_config(document_list files)
{
    json_error_t checked_when_opened;

    EACH (file, files)
        if (same_text(file.name, tokenizer_file_names[FILE_CONFIG]))
            return json_parse(utf8_without_mark(file), &checked_when_opened);
    return NULL;
}

const char *tokenizer_class(struct arena *arena, document_list files)
{
    json_t *config = parsed_config(files);
    const char *name = arena_strdup(arena, json_member_text(config, "tokenizer_class"));

    json_decref(config);
    return name;
}

document_list tokenizer_export_with_class(struct arena *arena, const struct tokenizer *tokenizer)
{
    document_list given = tokenizer_export(arena, tokenizer), files = {0};
    int32_t end = tokenizer_end(tokenizer);
    bool has_rules = false;

    if (!tokenizer->bpe || *tokenizer_class(arena, given))
        return given;
    EACH (file, given) {
        has_rules |= same_text(file.name, tokenizer_file_names[FILE_TOKENIZER]);
        if (!same_text(file.name, tokenizer_file_names[FILE_CONFIG]))
            PUSH(arena, files, file);
    }

    json_t *config = parsed_config(given);
    config = config ? config : json_object();
    json_object_set_new(config, "tokenizer_class",
                        json_string(has_rules ? "PreTrainedTokenizerFast" : "GPT2Tokenizer"));
    if (end != NO_TOKEN && !json_given(config, "eos_token"))
        json_object_set_new(config, "eos_token",
                            json_stringn(tokenizer->bpe->pieces[end].text,
                                         (size_t)tokenizer->bpe->pieces[end].size));
    PUSH(arena, files, file_of(arena, FILE_CONFIG, config));
    return files;
}

document_list tokenizer_export(struct arena *arena, const struct tokenizer *tokenizer)
{
    document_list files = {0};

    if (tokenizer->kind == TOKENIZER_NONE || tokenizer->kind == TOKENIZER_BPE)
        return tokenizer->files;
    PUSH(arena, files, file_of(arena, FILE_TOKENIZER, describe(tokenizer)));
    PUSH(arena, files,
         file_of(arena, FILE_CONFIG,
                 json_pack("{ss sb}", "tokenizer_class", "PreTrainedTokenizerFast",
                           "clean_up_tokenization_spaces", 0)));
    return files;
}

/* The first character of each entry, for as long as they rise. */
static struct tokenizer chars_of(struct arena *arena, json_t *vocab)
{
    struct tokenizer chars = {TOKENIZER_CHARS};
    const char *entry;
    json_t *id;

    json_object_foreach (vocab, entry, id) {
        int32_t code = utf8_next(text_of(entry), &(int64_t){0});

        if (chars.alphabet.count > 0 && code <= chars.alphabet.at[chars.alphabet.count - 1])
            break;
        PUSH(arena, chars.alphabet, code);
    }
    return chars;
}

bool tokenizer_recognize(struct arena *arena, json_t *root, struct tokenizer *tokenizer)
{
    struct tokenizer guess = {TOKENIZER_BYTES};

    if (!json_given(root, "pre_tokenizer"))
        guess = chars_of(arena, json_object_get(json_object_get(root, "model"), "vocab"));

    json_t *described = describe(&guess);
    bool is_same = tokenizer_size(&guess) > 0 && json_equal(described, root);
    json_decref(described);
    if (is_same)
        *tokenizer = guess;
    return is_same;
}
