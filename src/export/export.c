/* export.c: decides an export's tensors, and the text of its other files. */
#include "export/export.h"

#include "export/merge.h"
#include "os/file.h"
#include "rows/chat.h"
#include "weights/hf_folder.h"

void export_add_text(struct export *e, const char *name, const char *text)
{
    PUSH(e->arena, e->texts,
         (struct document){.name = name, .text = text, .size = (int64_t)strlen(text)});
}

/* Adds the carried tensors that the family has a place for, and tells of any others. The family may
 * be NULL. Gives their spelling, or NULL if none was added. */
static const struct family_spelling *add_carried(struct export *e, const struct family *family)
{
    const struct family_spelling *spelling = NULL;
    const char *left_out = NULL;

    EACH (piece, e->weights->pieces.sorted) {
        if (!starts_with(piece.name, CARRIED))
            continue;

        struct export_tensor tensor = {.name = piece.name + strlen(CARRIED), .box = piece.box};
        const struct family_spelling *carrier = family ? family_carrier(family, tensor.name) : NULL;
        if (!carrier) {
            left_out = tensor.name;
            continue;
        }
        spelling = spelling && spelling < carrier ? spelling : carrier;
        PUSH(e->arena, tensor.parts, (struct export_part){.name = piece.name, .box = piece.box});
        PUSH(e->arena, e->tensors, tensor);
    }
    if (left_out)
        PUSH(e->arena, e->notices,
             arena_printf(e->arena,
                          "this export is only the language model, without tensors such as %s",
                          left_out));
    return spelling;
}

/* Names with a slash are no parameters. */
static int prepare_plain(struct export *e, struct error *err)
{
    const struct pieces *pieces = &e->weights->pieces;
    struct model_source model;

    TRY(pieces_check_whole(pieces, err));
    EACH (piece, pieces->sorted) {
        struct export_tensor tensor = {.name = piece.name};

        if (!is_parameter_name(piece.name) ||
            pieces_first(pieces, piece.name) != &pieces->sorted.at[piece_index] ||
            merge_absorbs(e->arena, e->weights, piece.name))
            continue;
        pieces_extent(pieces, piece.name, &tensor.box);
        PUSH(e->arena, tensor.parts, (struct export_part){.name = piece.name, .box = tensor.box});
        PUSH(e->arena, e->tensors, tensor);
    }
    add_carried(e, NULL);
    if (!e->weights->is_checkpoint && !e->weights->is_hugging_face)
        return 0;
    TRY(weights_own_model(e->arena, e->weights, &model, err));
    export_add_text(e, "model.cfg",
                    arena_printf(e->arena, "vars = %s;\nlayers = %s;\n",
                                 model.vars ? setting_format(e->arena, model.vars) : "{}",
                                 setting_format(e->arena, model.layers)));
    return 0;
}

struct export_tensor export_tensor_of(const struct export *e, const struct mapped_tensor *from)
{
    struct export_tensor tensor = {.name = from->name,
                                   .box = mapped_box(from),
                                   .transposed = from->transposed,
                                   .minus_one = from->minus_one};
    run_list runs = mapped_runs(e->arena, from);

    EACH (run, runs) {
        const struct parameter *parameter = from->parts.at[run.part];
        const struct shape *shape = &parameter->master->shape;
        bool lacks = !pieces_first(&e->weights->pieces, parameter->name);
        struct export_part part = {
            .name = parameter->name,
            .box = box_whole(shape->ndims, shape->dim),
            .is_zero = lacks && parameter == layer_find_parameter(parameter->owner, "bias")};

        part.box.at[0] = run.rows;
        PUSH(e->arena, tensor.parts, part);
    }
    return tensor;
}

/* In the spelling of the carried tensors, or else in the first. */
static int add_mapped_tensors(struct export *e, const struct hf_model *model, struct error *err)
{
    const struct family_spelling *spelling = add_carried(e, &model->family);
    mapped_list mapped;

    TRY(family_map(&model->family, model->graph, &mapped, err));
    mapped = spelt_tensors(e->arena, spelling ? spelling : model->family.spellings.at, mapped);
    EACH (from, mapped)
        if (!from.is_twin)
            PUSH(e->arena, e->tensors, export_tensor_of(e, &from));
    return 0;
}

static json_t *id_json(int32_t id)
{
    return id == NO_TOKEN ? json_null() : json_integer(id);
}

/* Transformers fills in a missing id with its architecture's, so none is left out. */
static void set_special_ids(const struct export *e, json_t *settings)
{
    const struct tokenizer *tokenizer = &e->weights->tokenizer;
    const struct {
        const char *key;
        int32_t id;
    } ids[] = {{"bos_token_id", tokenizer_begin(tokenizer)},
               {"eos_token_id", tokenizer_end(tokenizer)},
               {"pad_token_id", NO_TOKEN}};

    for (int i = 0; i < COUNT(ids); i++)
        if (e->weights->has_other_tokenizer || !json_object_get(settings, ids[i].key))
            json_object_set_new(settings, ids[i].key, id_json(ids[i].id));
    json_object_del(settings, "transformers_version");
}

/* The chat template's end of an answer may be another token than the end of a text. */
static int add_generation_config(struct export *e, const json_t *config, struct error *err)
{
    struct document question = {.name = "a message", .text = "?", .size = 1};
    struct error no_template;
    int32_t *ids, stop;
    int64_t count;
    json_t *settings;
    id_list ends;

    TRY(weights_end_ids(e->arena, e->weights, &ends, err));
    if (chat_encode_prompt(e->arena, &e->weights->tokenizer, question, &ids, &count, &stop,
                           &no_template) == 0)
        id_list_add(e->arena, &ends, stop);
    TRY(weights_json(e->arena, e->weights, HF_GENERATION, &settings, err));
    if (!json_object_get(settings, "bos_token_id"))
        json_object_set(settings, "bos_token_id", json_object_get(config, "bos_token_id"));
    set_special_ids(e, settings);
    json_object_del(settings, "_from_model_config");

    json_t *list = json_array();
    EACH (id, ends)
        json_array_append_new(list, json_integer(id));
    if (ends.count)
        json_object_set(settings, "eos_token_id", ends.count > 1 ? list : json_array_get(list, 0));
    export_add_text(e, HF_GENERATION, json_text(e->arena, settings));
    json_decref(list);
    json_decref(settings);
    return 0;
}

/* A wrapper's parts are each loaded in their own type, if they name one. */
static void set_dtype(json_t *config, enum dtype dtype, bool is_outermost)
{
    static const char *const keys[] = {"dtype", "torch_dtype"};
    static const char *const types[] = {
        [DTYPE_F32] = "float32", [DTYPE_BF16] = "bfloat16", [DTYPE_F16] = "float16"};

    for (int i = 0; i < COUNT(keys); i++)
        if (is_outermost || json_given(config, keys[i]))
            json_object_set_new(config, keys[i], json_string(types[dtype]));
    for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at))
        if (is_outermost && ends_with(json_object_iter_key(at), "_config"))
            set_dtype(json_object_iter_value(at), dtype, false);
}

/* A wrapper may repeat the special ids, and transformers then prefers those. */
static void describe_wrapper(struct export *e, json_t *config)
{
    if (e->weights->has_other_tokenizer)
        set_special_ids(e, config);
    json_object_del(config, "transformers_version");
    EACH (file, e->weights->files)
        if (is_processor_file(file.name))
            PUSH(e->arena, e->texts,
                 (struct document){.name = file.name, .text = file.data, .size = file.bytes});
}

/* config.json comes last, so that a folder that has it is whole. */
static int prepare_hf(struct export *e, json_t *config, struct error *err)
{
    const struct stored_weights *weights = e->weights;
    struct model_source source;
    struct hf_model model;

    TRY(weights_own_model(e->arena, weights, &source, err));
    TRY(hf_model_match(e->arena, weights->pieces.source, &source, weights->manifest.seq_len, config,
                       &model, err));
    TRY(weights_check_tokenizer(weights, model.graph, err));
    TRY(add_mapped_tensors(e, &model, err));
    e->architecture = (model.family.wrapper ? model.family.wrapper : &model.family)->architecture;
    set_special_ids(e, hf_text_config(config));
    if (model.family.wrapper)
        describe_wrapper(e, config);
    json_object_del(config, "_name_or_path");
    set_dtype(config, e->dtype, true);
    TRY(add_generation_config(e, hf_text_config(config), err));
    export_add_text(e, HF_CONFIG, json_text(e->arena, config));
    return 0;
}

static int choose_contents(struct export *export, struct error *err)
{
    document_list tokenizer = weights_tokenizer_files(export->arena, export->weights);
    json_t *config;

    EACH (file, tokenizer)
        PUSH(export->arena, export->texts, file);
    if (export->format == EXPORT_PEFT)
        return export_choose_peft(export, err);
    TRY(merge_check(export->weights, err));
    if (export->format == EXPORT_SAFETENSORS)
        return prepare_plain(export, err);
    TRY(weights_json(export->arena, export->weights, HF_CONFIG, &config, err));

    int status = prepare_hf(export, config, err);
    json_decref(config);
    return status;
}

int export_prepare(struct export *export, struct error *err)
{
    if (output_open_folder(&export->output, export->folder, err) == 0 &&
        choose_contents(export, err) == 0)
        return 0;
    output_close(&export->output);
    return -1;
}
