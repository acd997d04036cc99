/* tokenizer_templates.c: keeps a tokenizer's chat templates where a checkpoint can carry them, and
 * keeps no others. */
#include "os/file.h"
#include "tokenizer/bpe/bpe.h"
#include "tokenizer/tokenizer_files.h"

enum { MOST_NAMED_TEMPLATES = 64, MOST_TEMPLATE_BYTES = MIB };

static struct bpe *own_bpe(struct arena *arena, struct tokenizer *tokenizer)
{
    struct bpe *bpe = arena_copy(arena, tokenizer->bpe, 1, sizeof *bpe);

    tokenizer->bpe = bpe;
    return bpe;
}

void files_drop_old_templates(struct arena *arena, document_list *files)
{
    struct document template = files_find(*files, FILE_TEMPLATE);

    for (enum tokenizer_file kind = FILE_CONFIG; template.text && kind <= FILE_SPECIAL; kind++) {
        json_t *root = files_json(*files, kind);
        const json_t *old = json_given(root, "chat_template");

        if (old && !text_equal(json_bytes(old), template)) {
            json_object_del(root, "chat_template");
            files_put_json(arena, files, kind, json_incref(root));
        }
        json_decref(root);
    }
}

void tokenizer_set_template(struct arena *arena, struct tokenizer *tokenizer,
                            struct document source)
{
    struct bpe *bpe = own_bpe(arena, tokenizer);

    bpe->chat_template = source;
    bpe->tool_template = (struct document){0};
    files_put(arena, &tokenizer->files, FILE_TEMPLATE, source);
    files_drop_old_templates(arena, &tokenizer->files);
}

/* Processors, as of models that also see images, once kept their template here. */
static int take_processors_template(struct arena *arena, const char *folder,
                                    struct tokenizer *tokenizer, struct error *err)
{
    const char *path = path_join(arena, folder, "chat_template.json");
    struct document file;
    json_error_t problem;

    if (tokenizer->bpe->chat_template.text || !path_exists(path))
        return 0;
    TRY(tokenizer_read_file(arena, path, NOWHERE, MOST_TEMPLATE_BYTES, &file, err));

    json_t *root = json_parse(file, &problem);
    struct document source = text_of(arena_strdup(arena, json_member_text(root, "chat_template")));
    json_decref(root);
    if (source.size == 0)
        return FAIL(err, IN_FILE(path), "this must be a JSON object with a \"chat_template\"");
    source.name = path;
    tokenizer_set_template(arena, tokenizer, source);
    return 0;
}

static int list_template(json_t *list, const char *name, struct document source, struct error *err)
{
    json_t *entry =
        json_pack("{ss ss%}", "name", name, "template", source.text, (size_t)source.size);

    return json_array_append_new(list, entry) == 0
               ? 0
               : FAIL(err, IN_FILE(source.name), "the template, or its name, is not UTF-8");
}

static int list_templates(struct arena *arena, const char *folder, name_list names, struct bpe *bpe,
                          json_t *list, struct error *err)
{
    if (bpe->chat_template.text)
        TRY(list_template(list, "default", bpe->chat_template, err));
    bpe->tool_template = (struct document){0};
    EACH (name, names) {
        const char *path = arena_printf(arena, "%s/%s.jinja", folder, name);
        struct document source;

        TRY(tokenizer_read_file(arena, path, NOWHERE, MOST_TEMPLATE_BYTES, &source, err));
        TRY(list_template(list, name, source, err));
        if (same_text(name, "tool_use"))
            bpe->tool_template = source;
        else if (same_text(name, "default"))
            bpe->chat_template = source;
    }
    return 0;
}

/* A checkpoint has no subfolders, so they move to the config's list, which means the same. */
static int take_named_templates(struct arena *arena, const char *folder,
                                struct tokenizer *tokenizer, struct error *err)
{
    name_list files = folder_list(arena, folder), names = {0};

    EACH (file, files)
        if (ends_with(file, ".jinja") && file[0] != '.')
            PUSH(arena, names, arena_strndup(arena, file, strlen(file) - strlen(".jinja")));
    if (names.count == 0)
        return 0;
    if (names.count > MOST_NAMED_TEMPLATES)
        return FAIL(err, IN_FILE(folder), "there are over %d templates", MOST_NAMED_TEMPLATES);

    json_t *config = files_json(tokenizer->files, FILE_CONFIG), *list = json_array();
    int status = list_templates(arena, folder, names, own_bpe(arena, tokenizer), list, err);
    json_object_set_new(config, "chat_template", list);
    files_put_json(arena, &tokenizer->files, FILE_CONFIG, config);
    files_put(arena, &tokenizer->files, FILE_TEMPLATE, (struct document){0});
    return status;
}

int tokenizer_gather_templates(struct arena *arena, const char *folder, struct tokenizer *tokenizer,
                               struct error *err)
{
    if (!tokenizer->bpe)
        return 0;
    TRY(take_processors_template(arena, folder, tokenizer, err));
    return take_named_templates(arena, path_join(arena, folder, "additional_chat_templates"),
                                tokenizer, err);
}
