/* tokenizer_assemble.c: joins tokenizer.json, or the older pair of files, with what transformers
 * keeps beside it: further tokens, their names, and the chat template. */
#include <malloc.h>

#include "os/file.h"
#include "tokenizer/tokenizer_parts.h"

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

/* The config holds the default template, or a list of named ones. */
static struct document configured_template(const struct parts *p, const char *name)
{
    const json_t *given = parts_setting(p, "chat_template");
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
    if (json_is_true(parts_setting(p, "split_special_tokens")))
        return FAIL(p->err, IN_FILE(p->files[FILE_CONFIG].name),
                    "split_special_tokens is not supported; make it false");
    if (!is_older && !json_is_object(json_object_get(p->json[FILE_TOKENIZER], "model")))
        return refuse_other_json(p);
    TRY(parts_list_specials(p));
    if (is_older)
        TRY(parts_convert_older(p));
    TRY(bpe_read(p->arena, p->json[FILE_TOKENIZER], p->extra,
                 IN_FILE(p->files[FILE_TOKENIZER].name), bpe, p->err));
    parts_name_tokens(p, bpe);
    if (is_older)
        parts_surround(p, bpe);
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
