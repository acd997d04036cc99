/* tokenizer.c: a tokenizer's added and special tokens and its chat template, as llama.cpp's keys.
 */
#include "export/gguf/vocabulary.h"
#include "rows/chat.h"

static int32_t named_id(const struct vocabulary *v, const char *name)
{
    if (v->tokenizer->bpe)
        EACH (text, v->tokenizer->bpe->named)
            if (same_text(text.name, name))
                return tokenizer_added_id(v->tokenizer, text);
    return NO_TOKEN;
}

/* Tokenizers may have added tokens beyond the model's rows, such as one for images. */
static int check_size(struct vocabulary *v)
{
    const struct bpe *bpe = v->tokenizer->bpe;
    int64_t size = tokenizer_size(v->tokenizer);

    for (int id = v->size; id < size; id++)
        if (!tokenizer_is_added(v->tokenizer, id))
            return CANNOT_EXPORT(v->c,
                                 "the tokenizer has %" PRId64 " tokens, and the model only %d "
                                 "rows; give --tokenizer the one that made the training data",
                                 size, v->size);
    if (size > v->size)
        NOTIFY(v->c,
               "note: the added tokens from %.*s on have no row in the model, and are left out",
               (int)bpe->entries[v->size].size, bpe->entries[v->size].text);
    return 0;
}

static void add_added_tokens(struct vocabulary *v, const struct bpe *bpe)
{
    int32_t unknown = bpe->is_byte_level ? NO_TOKEN : named_id(v, "unk_token");

    EACH (token, bpe->contents.tokens)
        if (token.id < v->size) {
            v->texts[token.id] = token.text;
            v->types[token.id] = token.id == unknown ? TOKEN_UNKNOWN
                                 : token.is_special  ? TOKEN_CONTROL
                                                     : TOKEN_USER_DEFINED;
        }
}

/* llama.cpp has a token for every row, and tells tokens apart by their texts. */
static int put_tokens(struct vocabulary *v)
{
    struct name_table seen = {0};

    for (int id = 0; id < v->size; id++) {
        if (!v->texts[id].text) {
            v->texts[id] = text_of(arena_printf(v->c->arena, "[PAD%d]", id));
            v->types[id] = TOKEN_UNUSED;
        }

        int twin = name_table_find(&seen, v->texts[id].text);
        if (twin != NOT_FOUND)
            return CANNOT_TOKENIZE(v, "it would have \"%s\" for both token %d and token %d",
                                   v->texts[id].text, twin, id);
        name_table_set(v->c->arena, &seen, v->texts[id].text, id);
    }
    gguf_put_texts(v->c->header, "tokenizer.ggml.tokens", v->texts, v->size);
    gguf_put_integers(v->c->header, "tokenizer.ggml.token_type", v->types, v->size);
    return 0;
}

static bool has_row(const struct vocabulary *v, int32_t id)
{
    return id >= 0 && id < v->size;
}

static void put_id(const struct vocabulary *v, const char *role, int32_t id)
{
    if (has_row(v, id))
        gguf_put_count(v->c->header, arena_printf(v->c->arena, "tokenizer.ggml.%s_token_id", role),
                       (uint32_t)id);
}

/* Without an end token llama.cpp takes an ordinary one for it. No UTF-8 has the byte 0xFF. */
static int32_t token_in_no_text(const struct vocabulary *v)
{
    const struct bpe *bpe = v->tokenizer->bpe;

    if (v->types[v->size - 1] == TOKEN_UNUSED)
        return v->size - 1;
    return bpe ? bpe->byte_ids[0xFF] : v->tokenizer->kind == TOKENIZER_BYTES ? 0xFF : NO_TOKEN;
}

/* llama.cpp stops at each of three ids. The first is also the template's eos_token. */
static int put_ends(struct vocabulary *v, int32_t end_of_turn, int32_t *first)
{
    static const char *const roles[] = {"eos", "eot", "eom"};
    struct gguf_contents *c = v->c;
    id_list all = {0}, listed, ends = {0};

    TRY(weights_end_ids(c->arena, c->export->weights, &listed, c->err));
    id_list_add(c->arena, &all, tokenizer_end(v->tokenizer));
    id_list_add(c->arena, &all, end_of_turn);
    EACH (id, listed)
        id_list_add(c->arena, &all, id);
    EACH (id, all)
        if (has_row(v, id))
            PUSH(c->arena, ends, id);
    *first = ends.count ? ends.at[0] : token_in_no_text(v);
    if (*first == NO_TOKEN)
        return CANNOT_EXPORT(c, "llama.cpp needs an end token, and this tokenizer has none; train "
                                "with model.vars.vocab one larger, which gives a row for one");
    put_id(v, roles[0], *first);
    for (int i = 1; i < ends.count; i++)
        if (i < COUNT(roles))
            put_id(v, roles[i], ends.at[i]);
        else
            NOTIFY(c,
                   "warning: eos_token_id: llama.cpp takes %d end tokens, and may not stop at %s",
                   COUNT(roles), v->texts[ends.at[i]].text);
    return 0;
}

/* Without a begin token llama.cpp takes an ordinary one for it, so the end token stands in. */
static int put_begin(struct vocabulary *v, int32_t end)
{
    token_list before = v->tokenizer->bpe ? v->tokenizer->bpe->before : (token_list){0};
    int32_t begin = before.count ? before.at[0] : tokenizer_begin(v->tokenizer);

    if (before.count > 1 || (before.count && !has_row(v, begin)))
        return CANNOT_TOKENIZE(v, "its post_processor puts %s before a text",
                               before.count > 1 ? "several tokens" : "a token without a row");
    put_id(v, "bos", has_row(v, begin) ? begin : end);
    gguf_put_flag(v->c->header, "tokenizer.ggml.add_bos_token", before.count > 0);
    gguf_put_flag(v->c->header, "tokenizer.ggml.add_eos_token", false); /* as for our prompts */
    if (before.count && v->chat.count && v->chat.at[0] != begin)
        NOTIFY(v->c,
               "warning: llama.cpp puts %s before a chat too, and the template does not; for "
               "chats, give it --override-kv tokenizer.ggml.add_bos_token=bool:false",
               v->texts[begin].text);
    return 0;
}

static void put_templates(struct vocabulary *v, const struct bpe *bpe)
{
    struct gguf_header *header = v->c->header;
    struct document tool_use = text_of("tool_use");

    if (!bpe->chat_template.text)
        return;
    gguf_put_text(header, "tokenizer.chat_template", bpe->chat_template);
    if (bpe->tool_template.text) {
        gguf_put_text(header, "tokenizer.chat_template.tool_use", bpe->tool_template);
        gguf_put_texts(header, "tokenizer.chat_templates", &tool_use, 1);
    }
    if (bpe->begin == NO_TOKEN && text_find(bpe->chat_template, 0, text_of("bos_token")) >= 0)
        NOTIFY(v->c, "warning: the chat template has bos_token, and the tokenizer names none; "
                     "llama.cpp will write the end token there");
}

static bool lists(const struct setting *rule, const char *key, struct document text)
{
    setting_list items = members_of(rule, key);

    EACH (item, items)
        if (item->text && text_equal(text_of(item->text), text))
            return true;
    return false;
}

/* No key says which tokens take the white space after them. For a model of a certain name,
 * llama.cpp has all do so but a few, and it needs those and some more to exist. */
static bool strips_by_name(const struct setting *rule, const struct bpe *bpe)
{
    int missing = members_of(rule, "except").count + members_of(rule, "needs").count;

    EACH (token, bpe->contents.tokens) {
        bool is_excepted = lists(rule, "except", token.text);

        if (token.rstrip == is_excepted)
            return false;
        missing -= is_excepted || lists(rule, "needs", token.text);
    }
    return missing == 0;
}

static int check_stripping(struct vocabulary *v, const struct bpe *bpe)
{
    const struct setting *rule = setting_find(v->c->group, "rstrip"), *given;
    bool strips = rule && strips_by_name(rule, bpe);
    const char *name;

    if (strips) {
        TRY(setting_check_keys(rule, "name except needs", v->c->err));
        TRY(need_member(v->c, rule, "name", &given));
        TRY(setting_text(given, &name, v->c->err));
        gguf_put_text(v->c->header, "general.name", text_of(name));
    }
    EACH (token, bpe->contents.tokens)
        if (token.lstrip || (token.rstrip && !strips)) {
            NOTIFY(v->c,
                   "warning: %s: llama.cpp keeps the white space beside %s, and any other added "
                   "token that has this setting, so it gives other ids there",
                   token.lstrip ? "lstrip" : "rstrip", token.text.text);
            break;
        }
    return 0;
}

static void note_rare_texts(struct vocabulary *v, const struct bpe *bpe)
{
    EACH (normalizer, bpe->normalizers)
        if (normalizer.kind == NORMALIZE_NFC)
            NOTIFY(v->c, "note: llama.cpp has no NFC normalizer, so it gives this tokenizer's ids "
                         "only for text in that form, as most is");
    if (bpe->unknown != NO_TOKEN)
        NOTIFY(v->c,
               "warning: unk_token: llama.cpp drops or rejects text that has no token, for "
               "which this tokenizer gives %.*s",
               (int)bpe->entries[bpe->unknown].size, bpe->entries[bpe->unknown].text);
}

static int add_vocabulary(struct vocabulary *v)
{
    const struct bpe *bpe = v->tokenizer->bpe;
    int32_t end_of_turn = NO_TOKEN, end;
    struct error no_template;
    int64_t length;

    if (chat_encode_prompt(v->c->arena, v->tokenizer, text_of("?"), &v->chat.at, &length,
                           &end_of_turn, &no_template) == 0)
        v->chat.count = (int)length;
    TRY(check_size(v));
    if (bpe)
        add_added_tokens(v, bpe);
    TRY((bpe ? bpe->is_byte_level : v->tokenizer->kind == TOKENIZER_BYTES)
            ? vocabulary_of_bytes(v)
            : vocabulary_of_characters(v));
    TRY(put_tokens(v));
    TRY(put_ends(v, end_of_turn, &end));
    TRY(put_begin(v, end));
    if (!bpe)
        return 0;
    put_id(v, "unknown", named_id(v, "unk_token"));
    put_id(v, "padding", named_id(v, "pad_token"));
    put_templates(v, bpe);
    note_rare_texts(v, bpe);
    return check_stripping(v, bpe);
}

int gguf_add_tokenizer(struct gguf_contents *c)
{
    struct vocabulary v = {.c = c,
                           .tokenizer = &c->export->weights->tokenizer,
                           .size = (int)graph_input(c->model.graph, INPUT_TOKENS)->limit};

    gguf_put_count(c->header, model_key(c, "vocab_size"), (uint32_t)v.size);
    if (v.tokenizer->kind == TOKENIZER_NONE) {
        gguf_put_text(c->header, "tokenizer.ggml.model", text_of("no_vocab"));
        NOTIFY(c, "warning: the weights come without a tokenizer that we can run, so llama.cpp "
                  "will take only ids; --tokenizer adds one");
        return 0;
    }
    v.texts = NEW_ARRAY(c->arena, struct document, v.size);
    v.types = NEW_ARRAY(c->arena, int32_t, v.size);
    return add_vocabulary(&v);
}
