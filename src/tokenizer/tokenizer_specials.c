/* tokenizer_specials.c: the special tokens that the files beside tokenizer.json add and name, with
 * the precedence that transformers gives those files. */
#include <stdlib.h>

#include "tokenizer/tokenizer_parts.h"

/* In the order in which transformers adds them. */
static const char *const token_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                          "pad_token", "cls_token", "mask_token"};
enum { MOST_NAMED_TOKENS = 256 };

/* A token is written as its text, or as an object with settings. */
static const char *token_text(const json_t *token)
{
    return json_is_object(token) ? json_member_text(token, "content") : json_bytes(token).text;
}

/* Transformers lets special_tokens_map.json override the config, and passes it over if the config
 * is of the newer kind. */
static bool hides_map(const json_t *config)
{
    return json_object_get(config, "added_tokens_decoder") != NULL;
}

/* Even from a map that is passed over, an end token is better than a guess. */
json_t *parts_setting(const struct parts *p, const char *key)
{
    const json_t *config = p->json[FILE_CONFIG], *map = p->json[FILE_SPECIAL];

    if (p->has_old_precedence || (hides_map(config) && same_text(key, "eos_token")))
        return json_given(json_given(config, key) ? config : map, key);
    return json_given(!hides_map(config) && json_object_get(map, key) ? map : config, key);
}

json_t *special_token_list(const json_t *config, const json_t *map, bool has_old_precedence)
{
    static const char older[] = "additional_special_tokens", newer[] = "extra_special_tokens";
    json_t *list = json_array();

    if (has_old_precedence) {
        const char *key = json_given(config, older) || json_given(map, older) ? older : newer;

        json_array_extend(list, json_given(json_given(config, key) ? config : map, key));
        return list;
    }
    if (hides_map(config))
        map = NULL;
    json_array_extend(list, json_object_get(config, newer));
    if (json_array_size(list) == 0)
        json_array_extend(list, json_object_get(config, older));
    json_array_extend(list, json_object_get(map, newer));
    if (json_array_size(list) == 0)
        json_array_extend(list, json_object_get(map, older));
    return list;
}

static void name_token(struct parts *p, const char *name, json_t *token)
{
    if (*token_text(token))
        json_object_set(p->named, name, token);
}

/* After the usual names come a model's own, such as image_token. */
static int list_named(struct parts *p)
{
    const char *key;
    json_t *value;

    for (int i = 0; i < COUNT(token_names); i++)
        name_token(p, token_names[i], parts_setting(p, token_names[i]));
    for (int kind = FILE_CONFIG; !p->has_old_precedence && kind <= FILE_SPECIAL; kind++) {
        json_object_foreach (p->json[kind], key, value)
            if (ends_with(key, "_token"))
                name_token(p, key, parts_setting(p, key));
        json_object_foreach (json_object_get(p->json[kind], "extra_special_tokens"), key, value)
            name_token(p, key, value);
    }
    if (json_object_size(p->named) > MOST_NAMED_TOKENS)
        return FAIL(p->err,
                    IN_FILE(p->files[p->json[FILE_CONFIG] ? FILE_CONFIG : FILE_SPECIAL].name),
                    "over %d special tokens have names", MOST_NAMED_TOKENS);
    return 0;
}

static void add_special(struct parts *p, json_t *token)
{
    if (*token_text(token))
        json_array_append_new(p->extra, json_is_object(token)
                                            ? json_copy(token)
                                            : json_pack("{sO sb}", "content", token, "special", 1));
}

struct numbered {
    double id;
    int place; /* in the file */
    json_t *token;
};

static int by_number(const void *a, const void *b)
{
    const struct numbered *x = a, *y = b;

    return x->id < y->id ? -1 : x->id > y->id ? 1 : x->place - y->place;
}

/* In the order of their ids, which is not that of the keys where those are sorted as text. */
static void list_numbered(struct parts *p)
{
    json_t *described = json_object_get(p->json[FILE_CONFIG], "added_tokens_decoder"), *value;
    json_t *source = described ? described : p->json[FILE_ADDED];
    struct numbered *all = NEW_ARRAY(p->arena, struct numbered, (int64_t)json_object_size(source));
    int count = 0;
    const char *key;

    json_object_foreach (source, key, value) {
        all[count] = (struct numbered){
            .id = described ? (double)strtoll(key, NULL, 10) : json_number_value(value),
            .place = count,
            .token = described ? json_copy(value) : json_pack("{ss}", "content", key)};
        count++;
    }
    qsort(all, (size_t)count, sizeof *all, by_number);
    for (int i = 0; i < count; i++) {
        json_object_set_new(all[i].token, "id", json_real(all[i].id));
        json_array_append_new(p->extra, all[i].token);
    }
}

static void list_extra(struct parts *p)
{
    json_t *unnamed =
        special_token_list(p->json[FILE_CONFIG], p->json[FILE_SPECIAL], p->has_old_precedence);
    const char *name;
    json_t *token;

    list_numbered(p);
    json_object_foreach (p->named, name, token)
        add_special(p, token);
    for (size_t i = 0; i < json_array_size(unnamed); i++)
        add_special(p, json_array_get(unnamed, i));
    json_decref(unnamed);
}

int parts_list_specials(struct parts *p)
{
    TRY(list_named(p));
    list_extra(p);
    return 0;
}

static int32_t added_id(const struct bpe *bpe, const char *text)
{
    const struct added_token *token = added_named(&bpe->contents, text_of(text));

    return token ? token->id : NO_TOKEN;
}

/* For names that the files leave out. Those of Llama's and Gemma's classes are their defaults. */
static void guess_names(struct parts *p, const struct bpe *bpe)
{
    static const struct {
        const char *name, *text, *class;
    } guesses[] = {
        {.name = "bos_token", .text = "<s>", .class = "LlamaTok"},
        {.name = "unk_token", .text = "<unk>", .class = "LlamaTok"},
        {.name = "bos_token", .text = "<bos>", .class = "GemmaTok"},
        {.name = "eos_token", .text = "<eos>", .class = "GemmaTok"},
        {.name = "unk_token", .text = "<unk>", .class = "GemmaTok"},
        {.name = "pad_token", .text = "<pad>", .class = "GemmaTok"},
        {.name = "eos_token", .text = GPT2_END},
        {.name = "eos_token", .text = "<|end_of_text|>"},
        {.name = "eos_token", .text = "</s>"},
        {.name = "eos_token", .text = "<eos>", .class = ""},
    };
    const char *class = json_member_text(p->json[FILE_CONFIG], "tokenizer_class");

    for (int i = 0; i < COUNT(guesses); i++)
        if ((!guesses[i].class || (!bpe->is_byte_level && starts_with(class, guesses[i].class))) &&
            !json_object_get(p->named, guesses[i].name) &&
            added_id(bpe, guesses[i].text) != NO_TOKEN)
            json_object_set_new(p->named, guesses[i].name, json_string(guesses[i].text));
}

void parts_name_tokens(struct parts *p, struct bpe *bpe)
{
    const char *name;
    json_t *token;

    guess_names(p, bpe);
    bpe->begin = bpe->before.count ? bpe->before.at[0] : NO_TOKEN;
    bpe->end = NO_TOKEN;
    json_object_foreach (p->named, name, token) {
        struct document text = text_of(arena_strdup(p->arena, token_text(token)));

        if (same_text(name, "bos_token"))
            bpe->begin = added_id(bpe, text.text);
        if (same_text(name, "eos_token"))
            bpe->end = added_id(bpe, text.text);
        text.name = arena_strdup(p->arena, name);
        PUSH(p->arena, bpe->named, text);
    }
}

void parts_surround(struct parts *p, struct bpe *bpe)
{
    if (bpe->begin == NO_TOKEN && json_is_true(parts_setting(p, "add_bos_token")))
        bpe->begin = added_id(bpe, GPT2_END);
    if (bpe->begin != NO_TOKEN && json_is_true(parts_setting(p, "add_bos_token")))
        PUSH(p->arena, bpe->before, bpe->begin);
    if (bpe->end != NO_TOKEN && json_is_true(parts_setting(p, "add_eos_token")))
        PUSH(p->arena, bpe->after, bpe->end);
}
