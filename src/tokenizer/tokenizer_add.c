/* tokenizer_add.c: appends special tokens, to every file in which some tool looks for them. */
#include <stdlib.h>

#include "base/text.h"
#include "tokenizer/bpe/bpe.h"
#include "tokenizer/tokenizer_files.h"

typedef LIST(struct added_token) added_list;

static json_t *token_json(struct added_token token)
{
    return json_pack("{ss sb sb sb sb sb}", "content", token.text.text, "single_word", 0, "lstrip",
                     token.lstrip, "rstrip", token.rstrip, "normalized", token.is_normalized,
                     "special", token.is_special);
}

/* Only these tell transformers that a token is special, and they are read last, so that the new
 * tokens take the next ids. */
static void list_as_special(struct arena *arena, struct tokenizer *tokenizer, document_list texts)
{
    document_list *files = &tokenizer->files;
    json_t *config = files_json(*files, FILE_CONFIG), *map = files_json(*files, FILE_SPECIAL);
    json_t *list = special_token_list(config, map, tokenizer->has_old_precedence);

    EACH (text, texts)
        json_array_append_new(list, json_stringn(text.text, (size_t)text.size));
    if (json_array_size(json_object_get(config, "extra_special_tokens")) > 0)
        json_object_set(config, "extra_special_tokens", list);
    json_object_set_new(config, "additional_special_tokens", list);
    files_put_json(arena, files, FILE_CONFIG, config);
    /* The config's list now holds the map's, which transformers 4 would take in its place. */
    if (json_object_del(map, "additional_special_tokens") == 0)
        files_put_json(arena, files, FILE_SPECIAL, json_incref(map));
    json_decref(map);
}

static int by_id(const void *a, const void *b)
{
    return ((const struct added_token *)a)->id - ((const struct added_token *)b)->id;
}

static void number_in_tokenizer(struct arena *arena, document_list *files, added_list tokens)
{
    json_t *root = files_json(*files, FILE_TOKENIZER), *list = json_array();

    EACH (token, tokens) {
        json_t *entry = json_pack("{si}", "id", token.id);

        json_object_update_new(entry, token_json(token));
        json_array_append_new(list, entry);
    }
    json_object_set_new(root, "added_tokens", list);
    files_put_json(arena, files, FILE_TOKENIZER, root);
}

/* A config without added_tokens_decoder must not get one: it would change which file wins. */
static void number_in_companions(struct arena *arena, document_list *files, added_list tokens)
{
    json_t *config = files_json(*files, FILE_CONFIG), *ids = files_json(*files, FILE_ADDED);
    json_t *described = json_object_get(config, "added_tokens_decoder");

    EACH (token, tokens) {
        const char *key = arena_printf(arena, "%d", token.id);

        if (described && !same_text(json_member_text(json_object_get(described, key), "content"),
                                    token.text.text))
            json_object_set_new(described, key, token_json(token));
        json_object_set_new(ids, token.text.text, json_integer(token.id));
    }
    /* It cannot hold a token's settings, so it must not become the only file that lists one. */
    if (files_find(*files, FILE_ADDED).text &&
        (described || files_find(*files, FILE_TOKENIZER).text))
        files_put_json(arena, files, FILE_ADDED, json_incref(ids));
    files_put_json(arena, files, FILE_CONFIG, config);
    json_decref(ids);
}

int tokenizer_add_tokens(struct arena *arena, struct tokenizer *tokenizer, document_list texts,
                         struct error *err)
{
    list_as_special(arena, tokenizer, texts);
    TRY(tokenizer_reread(arena, tokenizer, err));

    const struct added_set *all = &tokenizer->bpe->contents;
    added_list tokens = {
        .at = arena_copy(arena, all->tokens.at, all->tokens.count, sizeof *tokens.at),
        .count = all->tokens.count};
    qsort(tokens.at, (size_t)tokens.count, sizeof *tokens.at, by_id);
    if (files_find(tokenizer->files, FILE_TOKENIZER).text)
        number_in_tokenizer(arena, &tokenizer->files, tokens);
    number_in_companions(arena, &tokenizer->files, tokens);
    return 0;
}
