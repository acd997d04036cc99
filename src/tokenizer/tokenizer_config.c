/* tokenizer_config.c: joins tokenizer.json, or the older pair of files, with what transformers
 * keeps beside it: further tokens, their names, and the chat template. */
#include <malloc.h>
#include <stdlib.h>

#include "os/file.h"
#include "tokenizer/bpe/bpe.h"
#include "tokenizer/bpe/pattern.h"
#include "tokenizer/tokenizer_files.h"

/* In the order in which transformers adds them. */
static const char *const token_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                          "pad_token", "cls_token", "mask_token"};
enum { MOST_NAMED_TOKENS = 256 };
static const char usual_end[] = "<|endoftext|>";

struct parts {
    struct arena *arena;
    struct error *err;
    struct document files[TOKENIZER_FILES]; /* named by their paths; the text is NULL if absent */
    json_t *json[TOKENIZER_FILES];
    json_t *extra; /* added tokens that tokenizer.json may not list */
    json_t *named; /* the special tokens that have names, by those */
    bool has_old_precedence;
};

static int parse_files(struct parts *p, const char *place, document_list files)
{
    bool is_folder = !path_exists(place) || path_is_folder(place);

    EACH (file, files)
        for (int kind = 0; kind < TOKENIZER_FILES; kind++) {
            json_error_t problem;

            if (!same_text(file.name, tokenizer_file_names[kind]) || p->files[kind].text)
                continue;
            p->files[kind] = file;
            p->files[kind].name =
                is_folder         ? path_join(p->arena, place, file.name)
                : file_index == 0 ? place
                                  : path_join(p->arena, path_folder(p->arena, place), file.name);
            if (kind >= FILE_MERGES || (kind == FILE_VOCAB && p->json[FILE_TOKENIZER]))
                continue;
            p->json[kind] = json_parse(p->files[kind], &problem);
            if (!json_is_object(p->json[kind]))
                return FAIL(p->err, ((struct loc){p->files[kind].name, problem.line}),
                            "this is no JSON object: %s",
                            p->json[kind] ? "it is another value" : problem.text);
        }
    return 0;
}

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

/* Even a hidden map's end token is better than a guess. */
static json_t *setting_of(const struct parts *p, const char *key)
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
        name_token(p, token_names[i], setting_of(p, token_names[i]));
    for (int kind = FILE_CONFIG; !p->has_old_precedence && kind <= FILE_SPECIAL; kind++) {
        json_object_foreach (p->json[kind], key, value)
            if (ends_with(key, "_token"))
                name_token(p, key, setting_of(p, key));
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

static int list_merges(struct parts *p, json_t *merges)
{
    struct document text = p->files[FILE_MERGES];
    struct loc loc = IN_FILE(text.name);

    for (int64_t at = 0, end; at < text.size; at = end + 1) {
        end = text_find(text, at, text_of("\n"));
        end = end < 0 ? text.size : end;
        loc.line++;

        struct document line = text_part(text, at, end - (end > at && text.text[end - 1] == '\r'));
        if (line.size == 0 || text_starts_with(line, text_of("#version")))
            continue;
        if (text_count(line, text_of(" ")) != 1 ||
            json_array_append_new(merges, json_stringn(line.text, (size_t)line.size)) != 0)
            return FAIL(p->err, loc, "a merge is two tokens in UTF-8, with a space between them");
    }
    return 0;
}

/* Makes the tokenizer.json that the tokenizer's class stands for. */
static int convert_older_files(struct parts *p)
{
    const char *class = json_member_text(p->json[FILE_CONFIG], "tokenizer_class");
    bool is_qwen = starts_with(class, "Qwen2Tokenizer");
    json_t *vocab = p->json[FILE_VOCAB];

    if (*class && !is_qwen && !starts_with(class, "GPT2Tokenizer"))
        return FAIL(p->err, IN_FILE(p->files[FILE_CONFIG].name),
                    "the tokenizer_class %s needs a tokenizer.json; only GPT2Tokenizer and "
                    "Qwen2Tokenizer are read from vocab.json",
                    class);

    json_t *merges = json_array(), *steps = json_array();
    p->files[FILE_TOKENIZER].name = p->files[FILE_VOCAB].name;
    p->json[FILE_TOKENIZER] =
        json_pack("{s{sO so} s{ss so} so?}", "model", "vocab", vocab, "merges", merges,
                  "pre_tokenizer", "type", "Sequence", "pretokenizers", steps, "normalizer",
                  is_qwen ? json_pack("{ss}", "type", "NFC") : NULL);
    if (is_qwen)
        json_array_append_new(steps, json_pack("{ss ss s{ss}}", "type", "Split", "behavior",
                                               "Isolated", "pattern", "Regex", QWEN2_PATTERN));
    json_array_append_new(steps, json_pack("{ss sb sb}", "type", "ByteLevel", "use_regex", !is_qwen,
                                           "add_prefix_space",
                                           json_is_true(setting_of(p, "add_prefix_space"))));
    if (json_object_get(vocab, usual_end))
        json_array_append_new(p->extra, json_pack("{ss sb}", "content", usual_end, "special", 1));
    return list_merges(p, merges);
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
        {.name = "eos_token", .text = usual_end},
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

static void name_tokens(struct parts *p, struct bpe *bpe)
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

/* With a tokenizer.json, its post-processor says this. */
static void surround_as_configured(struct parts *p, struct bpe *bpe)
{
    if (bpe->begin == NO_TOKEN && json_is_true(setting_of(p, "add_bos_token")))
        bpe->begin = added_id(bpe, usual_end);
    if (bpe->begin != NO_TOKEN && json_is_true(setting_of(p, "add_bos_token")))
        PUSH(p->arena, bpe->before, bpe->begin);
    if (bpe->end != NO_TOKEN && json_is_true(setting_of(p, "add_eos_token")))
        PUSH(p->arena, bpe->after, bpe->end);
}

/* The config holds the default template, or a list of named ones. */
static struct document configured_template(const struct parts *p, const char *name)
{
    const json_t *given = setting_of(p, "chat_template");
    const json_t *source = same_text(name, "default") ? given : NULL;

    for (size_t i = 0; i < json_array_size(given); i++)
        if (same_text(json_member_text(json_array_get(given, i), "name"), name))
            source = json_object_get(json_array_get(given, i), "template");
    if (!json_is_string(source))
        return (struct document){0};

    struct document text = text_of(arena_strdup(p->arena, json_string_value(source)));
    text.name = arena_printf(p->arena, "%s, chat_template", p->files[FILE_CONFIG].name);
    return text;
}

static int refuse_other_json(const struct parts *p)
{
    json_t *root = p->json[FILE_TOKENIZER];
    const char *what = "it has no \"model\"";

    if (json_object_get(root, "model_type"))
        what = "it is a model's config.json";
    else if (json_is_array(json_object_get(root, "vocab")))
        what = "it is a Mistral tekken file";
    else if (json_is_integer(json_object_iter_value(json_object_iter(root))))
        what = "it looks like a vocab.json, which needs that name and a merges.txt";
    return FAIL(p->err, IN_FILE(p->files[FILE_TOKENIZER].name), "this is no tokenizer.json: %s",
                what);
}

static int assemble(struct parts *p, const char *place, document_list files,
                    struct tokenizer *tokenizer)
{
    struct bpe *bpe = NEW(p->arena, struct bpe);

    TRY(parse_files(p, place, files));

    bool is_older = !p->json[FILE_TOKENIZER];
    if (is_older && !(p->json[FILE_VOCAB] && p->files[FILE_MERGES].text))
        return FAIL(p->err, IN_FILE(place),
                    "a tokenizer needs a tokenizer.json, or both vocab.json and merges.txt");
    if (!is_older && !p->files[FILE_TEMPLATE].text &&
        tokenizer_recognize(p->arena, p->json[FILE_TOKENIZER], tokenizer))
        return 0;
    if (json_is_true(setting_of(p, "split_special_tokens")))
        return FAIL(p->err, IN_FILE(p->files[FILE_CONFIG].name),
                    "split_special_tokens is not supported; make it false");
    if (!is_older && !json_is_object(json_object_get(p->json[FILE_TOKENIZER], "model")))
        return refuse_other_json(p);
    TRY(list_named(p));
    list_extra(p);
    if (is_older)
        TRY(convert_older_files(p));
    TRY(bpe_read(p->arena, p->json[FILE_TOKENIZER], p->extra,
                 IN_FILE(p->files[FILE_TOKENIZER].name), bpe, p->err));
    name_tokens(p, bpe);
    if (is_older)
        surround_as_configured(p, bpe);
    bpe->chat_template = p->files[FILE_TEMPLATE];
    if (!bpe->chat_template.text) {
        bpe->chat_template = configured_template(p, "default");
        bpe->tool_template = configured_template(p, "tool_use");
    }

    *tokenizer = (struct tokenizer){.kind = TOKENIZER_BPE,
                                    .bpe = bpe,
                                    .place = place,
                                    .has_old_precedence = p->has_old_precedence};
    EACH (file, files)
        for (int kind = 0; kind < TOKENIZER_FILES; kind++)
            if (same_text(file.name, tokenizer_file_names[kind]))
                PUSH(p->arena, tokenizer->files, file);
    files_drop_old_templates(p->arena, &tokenizer->files);
    return 0;
}

int tokenizer_reread(struct arena *arena, struct tokenizer *tokenizer, struct error *err)
{
    struct parts parts = {.arena = arena,
                          .err = err,
                          .extra = json_array(),
                          .named = json_object(),
                          .has_old_precedence = tokenizer->has_old_precedence};
    int status = assemble(&parts, tokenizer->place, tokenizer->files, tokenizer);

    json_decref(parts.extra);
    json_decref(parts.named);
    for (int kind = 0; kind < TOKENIZER_FILES; kind++)
        json_decref(parts.json[kind]);
#ifdef __GLIBC__
    malloc_trim(0); /* the JSON took many times the room of the tables */
#endif
    return status;
}

int tokenizer_from_files(struct arena *arena, const char *folder, document_list files,
                         struct tokenizer *tokenizer, struct error *err)
{
    *tokenizer = (struct tokenizer){.files = files, .place = folder};
    return tokenizer_reread(arena, tokenizer, err);
}

void tokenizer_keep_identity(struct arena *arena, struct tokenizer *tokenizer, const char *identity)
{
    struct tokenizer old = *tokenizer;
    struct error unreadable;

    if (!tokenizer->bpe || same_text(tokenizer_identity(arena, tokenizer), identity))
        return;
    old.has_old_precedence = true;
    if (tokenizer_reread(arena, &old, &unreadable) == 0 &&
        same_text(tokenizer_identity(arena, &old), identity))
        *tokenizer = old;
}
