/* tokenizer_config.c: joins tokenizer.json, or the older pair of files, with what transformers
 * keeps beside it: further tokens, their names, and the chat template. */
#include <malloc.h>
#include <stdlib.h>

#include "base/file.h"
#include "tokenizer/bpe.h"
#include "tokenizer/pattern.h"
#include "tokenizer/tokenizer_files.h"

/* In the order in which transformers adds them. */
static const char *const token_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                          "pad_token", "cls_token", "mask_token"};
static const char usual_end[] = "<|endoftext|>";

struct parts {
    struct arena *arena;
    struct error *err;
    struct document files[TOKENIZER_FILES]; /* named by their paths; the text is NULL if absent */
    json_t *json[TOKENIZER_FILES];
    json_t *extra; /* added tokens that tokenizer.json may not list */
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

static json_t *setting_of(const struct parts *p, const char *key)
{
    json_t *value = json_given(p->json[FILE_CONFIG], key);

    return value ? value : json_given(p->json[FILE_SPECIAL], key);
}

static void add_special(struct parts *p, json_t *token)
{
    if (*token_text(token))
        json_array_append_new(p->extra, json_is_object(token)
                                            ? json_copy(token)
                                            : json_pack("{sO sb}", "content", token, "special", 1));
}

/* Keeps the list in the order of ids. It takes the token, which must be a copy. */
static void add_numbered(struct parts *p, json_t *token, double id)
{
    size_t at = json_array_size(p->extra);

    while (at > 0 &&
           json_number_value(json_object_get(json_array_get(p->extra, at - 1), "id")) > id)
        at--;
    json_object_set_new(token, "id", json_real(id));
    json_array_insert_new(p->extra, at, token);
}

static void list_extra(struct parts *p)
{
    json_t *described = json_object_get(p->json[FILE_CONFIG], "added_tokens_decoder"), *value;
    const json_t *more = setting_of(p, "additional_special_tokens");
    const char *key;

    json_object_foreach (described, key, value)
        add_numbered(p, json_copy(value), strtod(key, NULL));
    if (!described)
        json_object_foreach (p->json[FILE_ADDED], key, value)
            add_numbered(p, json_pack("{ss}", "content", key), json_number_value(value));
    for (int i = 0; i < COUNT(token_names); i++)
        add_special(p, setting_of(p, token_names[i]));
    if (!more)
        more = setting_of(p, "extra_special_tokens");
    for (size_t i = 0; i < json_array_size(more); i++)
        add_special(p, json_array_get(more, i));
}

static int list_merges(struct parts *p, json_t *merges)
{
    struct document text = p->files[FILE_MERGES];
    struct loc loc = {text.name};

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
    for (int i = 0; i < COUNT(bpe->added); i++)
        EACH (token, bpe->added[i].tokens)
            if (text_equal(token.text, text_of(text)))
                return token.id;
    return NO_TOKEN;
}

static void name_tokens(struct parts *p, struct bpe *bpe)
{
    static const char *const unnamed_ends[] = {usual_end, "<|end_of_text|>", "</s>"};

    bpe->begin = bpe->before.count ? bpe->before.at[0] : NO_TOKEN;
    bpe->end = NO_TOKEN;
    for (int i = 0; i < COUNT(token_names); i++) {
        const char *name = token_names[i], *text = token_text(setting_of(p, name));
        bool is_begin = same_text(name, "bos_token"), is_end = same_text(name, "eos_token");

        for (int k = 0; is_end && !*text && k < COUNT(unnamed_ends); k++)
            if (added_id(bpe, unnamed_ends[k]) != NO_TOKEN)
                text = unnamed_ends[k];
        if (!*text)
            continue;
        if (is_begin || is_end)
            *(is_begin ? &bpe->begin : &bpe->end) = added_id(bpe, text);
        PUSH(p->arena, bpe->named,
             (struct document){name, arena_strdup(p->arena, text), (int64_t)strlen(text)});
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

    *tokenizer = (struct tokenizer){TOKENIZER_BPE, .bpe = bpe};
    EACH (file, files)
        for (int kind = 0; kind < TOKENIZER_FILES; kind++)
            if (same_text(file.name, tokenizer_file_names[kind]))
                PUSH(p->arena, tokenizer->files, file);
    return 0;
}

int tokenizer_from_files(struct arena *arena, const char *folder, document_list files,
                         struct tokenizer *tokenizer, struct error *err)
{
    struct parts parts = {arena, err, .extra = json_array()};
    int status = assemble(&parts, folder, files, tokenizer);

    json_decref(parts.extra);
    for (int kind = 0; kind < TOKENIZER_FILES; kind++)
        json_decref(parts.json[kind]);
#ifdef __GLIBC__
    malloc_trim(0); /* the JSON took many times the room of the tables */
#endif
    return status;
}
