/* gguf.c: decides a GGUF export's contents. */
#include "export/gguf/contents.h"
#include "export/merge.h"
#include "os/file.h"
#include "weights/hf_folder.h"

static int find_family(struct gguf_contents *c)
{
    const struct stored_weights *weights = c->export->weights;
    struct model_source source;
    json_t *config;

    TRY(weights_own_model(c->arena, weights, &source, c->err));
    TRY(weights_json(c->arena, weights, HF_CONFIG, &config, c->err));

    int status = hf_model_match(c->arena, weights->pieces.source, &source,
                                weights->manifest.seq_len, config, &c->model, c->err);
    json_decref(config);
    TRY(status);
    c->group = c->model.family.gguf;
    c->scope = (struct scope){.vars = c->model.source.vars};
    c->context = c->model.context;

    const struct setting *architecture = setting_find(c->group, "architecture");
    if (!architecture)
        return CANNOT_EXPORT(c,
                             "%s has no names for llama.cpp; use --format hf, or add them as "
                             "apt-train-gguf(7) describes",
                             c->model.family.path);
    TRY(setting_check_keys(c->group,
                           "architecture counts reals flags periods window rope tensors changes "
                           "needs_head refused warned rstrip",
                           c->err));
    return setting_text(architecture, &c->export->architecture, c->err);
}

static int choose_contents(struct gguf_export *export, struct error *err)
{
    struct gguf_contents c = {
        .export = export, .arena = export->arena, .header = &export->header, .err = err};

    export->header = (struct gguf_header){.arena = export->arena};
    TRY(merge_check(export->weights, err));
    TRY(find_family(&c));
    TRY(weights_check_tokenizer(export->weights, c.model.graph, err));
    if (c.model.family.wrapper)
        NOTIFY(&c, "warning: this export is only the language model, and sees no images");
    gguf_put_text(c.header, "general.architecture", text_of(export->architecture));
    gguf_put_file_type(c.header, export->type);
    TRY(gguf_add_settings(&c));
    TRY(gguf_add_rope(&c));
    gguf_put_count(c.header, model_key(&c, "context_length"), (uint32_t)MIN(c.context, INT32_MAX));
    TRY(gguf_add_tokenizer(&c));
    TRY(gguf_add_tensors(&c));
    EACH (tensor, export->tensors)
        gguf_put_tensor(c.header, tensor.name, &tensor.box, tensor.type);
    return 0;
}

static int check_name(const char *path, struct error *err)
{
    if (path_is_folder(path) || ends_with(path, "/"))
        return FAIL(err, IN_FILE(path),
                    "this is a folder, and GGUF is one file; give a name such as model.gguf");
    if (path_has_entry(path))
        return FAIL(err, IN_FILE(path), "this exists, and nothing is replaced; give another name");
    return 0;
}

int gguf_prepare(struct gguf_export *export, struct error *err)
{
    TRY(check_name(export->path, err));
    if (output_open_files(&export->output, export->path, err) == 0 &&
        choose_contents(export, err) == 0)
        return 0;
    output_close(&export->output);
    return -1;
}
