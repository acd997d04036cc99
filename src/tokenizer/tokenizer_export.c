/* tokenizer_export.c: files for transformers. Bytes and chars become a BPE without merges. */
#include "base/text.h"
#include "text/unicode.h"
#include "tokenizer/bpe/bpe.h"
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

const char *tokenizer_class(struct arena *arena, document_list files)
{
    json_t *config = files_json(files, FILE_CONFIG);
    const char *name = arena_strdup(arena, json_member_text(config, "tokenizer_class"));

    json_decref(config);
    return name;
}

document_list tokenizer_export_with_class(struct arena *arena, const struct tokenizer *tokenizer)
{
    document_list files = tokenizer_export(arena, tokenizer);
    int32_t end = tokenizer_end(tokenizer);

    if (!tokenizer->bpe || *tokenizer_class(arena, files))
        return files;

    json_t *config = files_json(files, FILE_CONFIG);
    bool has_rules = files_find(files, FILE_TOKENIZER).text != NULL;
    json_object_set_new(config, "tokenizer_class",
                        json_string(has_rules ? "PreTrainedTokenizerFast" : "GPT2Tokenizer"));
    EACH (token, tokenizer->bpe->contents.tokens)
        if (token.id == end && !json_given(config, "eos_token"))
            json_object_set_new(config, "eos_token", json_string(token.text.text));
    files_put_json(arena, &files, FILE_CONFIG, config);
    return files;
}

/* Makes transformers name the tokens that the run used, by leaving it only the config's. */
static void drop_overridden_names(struct arena *arena, document_list *files)
{
    json_t *config = files_json(*files, FILE_CONFIG), *map = files_json(*files, FILE_SPECIAL);
    const char *key;
    json_t *value;

    json_object_foreach (config, key, value)
        if (!json_is_null(value))
            json_object_del(map, key);
    json_decref(config);
    files_put_json(arena, files, FILE_SPECIAL, map);
}

document_list tokenizer_export(struct arena *arena, const struct tokenizer *tokenizer)
{
    document_list files = tokenizer->files;

    if (tokenizer->has_old_precedence)
        drop_overridden_names(arena, &files);
    if (tokenizer->kind == TOKENIZER_NONE || tokenizer->kind == TOKENIZER_BPE)
        return files;
    files_put_json(arena, &files, FILE_TOKENIZER, describe(tokenizer));
    files_put_json(arena, &files, FILE_CONFIG,
                   json_pack("{ss sb}", "tokenizer_class", "PreTrainedTokenizerFast",
                             "clean_up_tokenization_spaces", 0));
    return files;
}

/* The first character of each entry, for as long as they rise. */
static struct tokenizer chars_of(struct arena *arena, json_t *vocab)
{
    struct tokenizer chars = {.kind = TOKENIZER_CHARS};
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
    struct tokenizer guess = {.kind = TOKENIZER_BYTES};

    if (!json_given(root, "pre_tokenizer"))
        guess = chars_of(arena, json_object_get(json_object_get(root, "model"), "vocab"));

    json_t *described = describe(&guess);
    bool is_same = tokenizer_size(&guess) > 0 && json_equal(described, root);
    json_decref(described);
    if (is_same)
        *tokenizer = guess;
    return is_same;
}
