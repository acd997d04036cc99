/* stored_model.c: the model that stored weights bring, and how a run file's settings apply. */
#include "os/file.h"
#include "weights/hf_folder.h"
#include "weights/stored.h"

static bool has_origin(const struct stored_weights *weights)
{
    return attachment_find(weights->files, HF_CONFIG) != NULL;
}

int weights_origin(struct arena *arena, const struct stored_weights *weights,
                   struct hf_model *model, struct error *err)
{
    return hf_model_read(arena, path_join(arena, weights->pieces.source, HF_CONFIG),
                         attachment_find(weights->files, HF_CONFIG)->data, model, err);
}

/* The shapes must stay what the data made them when the model was trained. */
static void pin(struct arena *arena, struct model_source *source, const char *name, int64_t value)
{
    struct setting number = {.type = SETTING_INT, .integer = value, .real = (double)value};

    if (value && !setting_find(source->vars, name))
        model_set_var(arena, source, name, &number);
}

static int base_model(struct arena *arena, const struct stored_weights *weights,
                      struct model_source *source, struct error *err)
{
    const struct manifest *manifest = &weights->manifest;
    struct hf_model origin;

    if (weights->is_hugging_face) {
        TRY(weights_origin(arena, weights, &origin, err));
        *source = origin.source;
        return 0;
    }
    if (!weights->is_checkpoint)
        return FAIL(err, IN_FILE(weights->pieces.source),
                    "this file has no model; give a checkpoint, a run folder or a Hugging Face "
                    "folder");
    TRY(model_source_parse(arena, manifest->model, manifest->folder, source, err));
    pin(arena, source, "seq_len", manifest->seq_len);
    pin(arena, source, "data_vocab", weights->trained_vocab);
    return 0;
}

int weights_own_model(struct arena *arena, const struct stored_weights *weights,
                      struct model_source *source, struct error *err)
{
    TRY(base_model(arena, weights, source, err));
    model_set_vars(arena, source, weights->vars);
    source->adapter = weights->adapter;
    return 0;
}

/* A run that resumes follows the folder that it started from, while that is there: an edit to its
 * config.json, or an override that was dropped, then counts as a change. *source stays without
 * layers if the run file names no such folder, or a PEFT folder may have changed the model. */
static int loaded_folder_model(struct arena *arena, const struct config *config,
                               struct model_source *source, struct error *err)
{
    struct hf_model model;
    const char *path = "";
    struct document text;

    if (config->model.load)
        TRY(setting_path(arena, config->model.load, &path, err));
    if (!*path || !is_hf_folder(path) || config->lora.load)
        return 0;
    TRY(hf_folder_config(arena, path, &text, err));
    TRY(hf_model_read(arena, path_join(arena, path, HF_CONFIG), text.text, &model, err));
    *source = model.source;
    return 0;
}

/* Whether a var of the weights' model goes to the one that model.use names. A list for each layer
 * is no var of that model's, but another var reads it. A size that config.json does not give, and
 * our files leave at 0, must not switch off such a model's own window. */
static bool passes_on(const struct setting *var, const struct model_source *named)
{
    bool is_unset = var->type == SETTING_INT && var->integer == 0 && var->loc.file &&
                    ends_with(var->loc.file, ".cfg");

    return var->type == SETTING_LIST || (setting_find(named->vars, var->name) && !is_unset);
}

int weights_settle_model(struct arena *arena, const struct config *config,
                         const struct stored_weights *start, struct model_source *source,
                         struct error *err)
{
    bool brings_model = start && (start->is_checkpoint || start->is_hugging_face);
    struct model_source brought = {0};

    if (config->model.layers || !brings_model || (config->model.use && !has_origin(start)))
        return model_source_read(arena, config, source, err);
    if (start->is_checkpoint)
        TRY(loaded_folder_model(arena, config, &brought, err));
    if (!brought.layers)
        TRY(weights_own_model(arena, start, &brought, err));
    *source = brought;
    if (config->model.use) {
        TRY(model_source_find(arena, config->model.use, source, err));
        for (int i = 0; brought.vars && i < brought.vars->items.count; i++) {
            const struct setting *var = brought.vars->items.at[i];

            if (passes_on(var, source))
                model_set_var(arena, source, var->name, var);
        }
    }
    return model_override_vars(arena, source, config->model.vars, err);
}

int weights_family(struct arena *arena, const struct stored_weights *weights,
                   const struct model_source *source, struct hf_model *model, struct error *err)
{
    const struct stored_weights *from =
        weights ? weights : &(struct stored_weights){.pieces.source = ""};
    json_t *config;

    TRY(weights_json(arena, from, HF_CONFIG, &config, err));

    int status = hf_model_match(arena, from->pieces.source, source, 0, config, model, err);
    json_decref(config);
    return status;
}

/* The tensors of the model's family; none if it has no family. */
static mapped_list family_tensors(struct arena *arena, const struct stored_weights *start,
                                  const struct data_spec *data, struct model_source source)
{
    struct error no_family;
    struct hf_model model;
    mapped_list tensors;

    pin(arena, &source, "seq_len", data->seq_len);
    pin(arena, &source, "data_vocab", data->vocab);
    if (weights_family(arena, start, &source, &model, &no_family) == 0 &&
        family_map(&model.family, model.graph, &tensors, &no_family) == 0)
        return tensors;
    return (mapped_list){0};
}

/* PEFT names a layer by the end of its module's name, such as q_proj. */
static int refuse_module_name(const struct graph *graph, mapped_list tensors,
                              const struct setting *pattern, struct error *err)
{
    struct arena *arena = graph->arena;
    const char *ending = arena_printf(arena, ".%s", pattern->text);
    name_list ours = {0};

    EACH (layer, graph->layers)
        if (pattern_covers(pattern->text, layer->path))
            return 0;
    EACH (tensor, tensors) {
        if (!same_text(tensor.module, pattern->text) && !ends_with(tensor.module, ending))
            continue;
        EACH (path, tensor.layers) {
            const struct layer *layer = graph_find_layer(graph, path);
            const char *general = pattern_of_path(arena, path);

            if (layer && layer_is_adaptable(layer) && !names_hold(ours, general))
                PUSH(arena, ours, general);
        }
    }
    if (ours.count == 0)
        return 0;
    return FAIL(err, pattern->loc,
                "lora.layers: \"%s\" matches no linear layer; it is PEFT's name for \"%s\"",
                pattern->text, join_texts(arena, ours, "\", \""));
}

int weights_settle_adapter(struct arena *arena, const struct config *config,
                           const struct stored_weights *start, const struct data_spec *data,
                           struct model_source *source, struct error *err)
{
    struct graph *graph;
    bool *fresh;

    source->adapter = start ? start->adapter : NULL;
    if (!config->lora.rank && !config->model.fresh.count)
        return 0;
    TRY(model_build_plain(arena, source, data, &graph, err));
    TRY(model_match_parameters(graph, "model.fresh", config->model.fresh, &fresh, err));
    if (!config->lora.rank)
        return 0;

    struct adapter *chosen = NEW(arena, struct adapter);
    mapped_list tensors = family_tensors(arena, start, data, *source);
    stack_list stacks = {0};

    EACH (pattern, config->lora.layers)
        if (pattern->type == SETTING_TEXT)
            TRY(refuse_module_name(graph, tensors, pattern, err));
    EACH (tensor, tensors)
        PUSH(arena, stacks, tensor.layers);
    TRY(adapter_choose(graph, config, stacks, source->adapter, chosen, err));
    source->adapter = chosen;
    return 0;
}

int weights_context(struct arena *arena, const struct stored_weights *weights, int64_t *context,
                    struct error *err)
{
    struct hf_model model = {0};

    if (has_origin(weights))
        TRY(weights_origin(arena, weights, &model, err));
    *context = MAX(model.context, weights->manifest.seq_len);
    return 0;
}

const char *weights_note_seq_len(struct arena *arena, const struct stored_weights *weights,
                                 int64_t seq_len)
{
    struct arena scratch = {0};
    struct hf_model origin;
    struct error no_origin;
    const char *note = NULL;

    if (weights && has_origin(weights) &&
        weights_origin(&scratch, weights, &origin, &no_origin) == 0 && seq_len > origin.context)
        note = arena_printf(arena,
                            "data.seq_len is %" PRId64 ", beyond the %" PRId64
                            " positions that the model was made for (%s in its " HF_CONFIG ")",
                            seq_len, origin.context, origin.family.context);
    arena_free(&scratch);
    return note;
}
