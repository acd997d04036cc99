/* export_peft.c: an adapter as PEFT would have saved it, by the tensors of its base's family. */
#include <math.h>

#include "export/export.h"
#include "hub/cache.h"
#include "weights/hf_folder.h"
#include "weights/peft_config.h"
#include "weights/peft_folder.h"

struct choosing {
    struct export *export;
    struct arena *arena;
    const struct adapter *adapter;
    mapped_list tensors; /* as transformers has them in memory */
    mapped_list unfused; /* as its older releases had them, which PEFT's targets may still mean */
    bool is_wrapped;     /* the base has other modules too, with the same last parts */
    struct peft_config config;
};

/* The first of the tensor's layers that has an adapter, or NULL. */
static const struct adapted_layer *first_adapted(const struct choosing *c,
                                                 const struct mapped_tensor *tensor)
{
    EACH (path, tensor->layers) {
        const struct adapted_layer *layer = adapter_find_layer(
            c->adapter, tensor->is_fused ? tensor->parts.at[path_index]->name : path);

        if (layer)
            return layer;
    }
    return NULL;
}

/* Whether the adapter has a part of the tensor in full; with `trained`, one that trains. */
static bool has_whole(const struct choosing *c, const struct mapped_tensor *tensor, bool trained)
{
    EACH (part, tensor->parts) {
        const struct whole_parameter *whole = adapter_find_whole(c->adapter, part->name);

        if (whole && (whole->trains || !trained))
            return true;
    }
    return false;
}

static const char *peft_name(const struct choosing *c, const char *module, const char *rest)
{
    return arena_printf(c->arena, PEFT_PREFIX "%s%s", module, rest);
}

static void add_once(struct arena *arena, name_list *names, const char *name)
{
    if (!names_hold(*names, name))
        PUSH(arena, *names, name);
}

/* B is stacked as the weight is, with zeros for a part that has no adapter. */
static int add_adapter(struct choosing *c, const struct mapped_tensor *weight,
                       const struct adapted_layer *first, struct error *err)
{
    int64_t rank = c->adapter->rank, inputs = weight->parts.at[0]->master->shape.dim[1];
    struct export_tensor a = {.name = peft_name(c, weight->module, ".lora_A.weight"),
                              .box = box_whole(2, (int64_t[]){rank, inputs})};
    struct export_tensor b = {.name = peft_name(c, weight->module, ".lora_B.weight"),
                              .box = box_whole(2, (int64_t[]){0, rank})};
    run_list runs = mapped_runs(c->arena, weight);

    PUSH(c->arena, a.parts, (struct export_part){.name = adapted_a(c->arena, first), .box = a.box});
    EACH (run, runs) {
        const char *path = weight->layers.at[run.part];
        const struct adapted_layer *layer = adapter_find_layer(c->adapter, path);

        if (layer && !same_text(layer->a_from, first->a_from))
            return FAIL(err, IN_FILE(c->export->weights->pieces.source),
                        "%s and %s each have an A, and PEFT has one for %s; use --format hf",
                        first->path, path, weight->module);
        PUSH(c->arena, b.parts,
             (struct export_part){.name = layer ? adapted_b(c->arena, layer) : path,
                                  .box = {.ndims = 2, .at = {run.rows, {0, rank}}},
                                  .is_zero = !layer});
        b.box.at[0].end = run.stored.end;
    }
    PUSH(c->arena, c->export->tensors, a);
    PUSH(c->arena, c->export->tensors, b);
    c->config.is_transposed |= weight->transposed;
    return 0;
}

/* Tells PEFT that the tensor's adapter has that rank, and the layer's factor. */
static void set_rank(struct choosing *c, const char *name, const struct adapted_layer *layer,
                     int64_t rank)
{
    double times = (double)rank / (double)adapted_rank(c->adapter, layer);
    double alpha =
        adapted_alpha(c->adapter, layer) * (c->adapter->rank_stabilized ? sqrt(times) : times);

    if (rank != c->adapter->rank)
        PUSH(c->arena, c->config.ranks,
             (struct patterned){.pattern = name, .number = (double)rank});
    if (alpha != c->adapter->alpha)
        PUSH(c->arena, c->config.alphas, (struct patterned){.pattern = name, .number = alpha});
}

/* Fused matrices have one adapter. Where each has an A of its own, as ours start, those are
 * stacked, and B is block-diagonal. */
static void add_experts_adapter(struct choosing *c, const struct mapped_tensor *tensor,
                                const struct adapted_layer *first)
{
    const char *wrapper = peft_wrapper(c->arena, &c->config, c->tensors, tensor);
    const int64_t *dim = tensor->parts.at[0]->master->shape.dim;
    int64_t own_rank = adapted_rank(c->adapter, first), outputs = tensor->parts.count * dim[1];
    struct export_tensor a = {.name = peft_name(c, wrapper, ".lora_A.weight")};
    struct export_tensor b = {.name = peft_name(c, wrapper, ".lora_B.weight")};
    name_list all_a = {0};

    EACH (stack, tensor->parts) {
        const struct adapted_layer *layer = adapter_find_layer(c->adapter, stack->name);

        if (!layer)
            continue;
        add_once(c->arena, &all_a, adapted_a(c->arena, layer));

        struct export_part part = {.name = adapted_b(c->arena, layer),
                                   .box = box_whole(3, (int64_t[]){dim[0], dim[1], own_rank})};
        part.place = part.box;
        part.place.at[1] = (struct range){stack_index * dim[1], (stack_index + 1) * dim[1]};
        part.place.at[2] = (struct range){(all_a.count - 1) * own_rank, all_a.count * own_rank};
        PUSH(c->arena, b.parts, part);
    }
    for (int64_t e = 0; e < dim[0]; e++)
        EACH (name, all_a)
            PUSH(c->arena, a.parts,
                 (struct export_part){
                     .name = name,
                     .box = {.ndims = 3, .at = {{e, e + 1}, {0, own_rank}, {0, dim[2]}}}});

    int64_t rank = all_a.count * own_rank;
    a.box = box_whole(2, (int64_t[]){dim[0] * rank, dim[2]});
    b.box = box_whole(2, (int64_t[]){outputs, rank * dim[0]});
    b.matrices = box_whole(3, (int64_t[]){dim[0], outputs, rank});
    PUSH(c->arena, c->export->tensors, a);
    PUSH(c->arena, c->export->tensors, b);
    set_rank(c, tensor->name, first, rank);
}

/* PEFT trains whole modules, or with an adapter only their biases. Any other tensor in the file
 * replaces the base's, and stays frozen there. */
static int add_tensor(struct choosing *c, const struct mapped_tensor *tensor, struct error *err)
{
    const struct adapted_layer *adapted = first_adapted(c, tensor);
    const char *role = tensor->name + strlen(tensor->module);

    if (has_whole(c, tensor, false) && layer_has_experts(tensor->parts.at[0]->owner))
        return FAIL(err, IN_FILE(c->export->weights->pieces.source),
                    "the adapter has experts of %s in full, which a PEFT folder does not take "
                    "here; use --format hf",
                    tensor->layers.at[0]);
    if (adapted && tensor->is_fused)
        add_experts_adapter(c, tensor, adapted);
    else if (adapted && same_text(role, ".weight"))
        TRY(add_adapter(c, tensor, adapted, err));
    if (!has_whole(c, tensor, false) && !names_hold(c->config.saved, tensor->module))
        return 0;

    struct export_tensor whole = export_tensor_of(c->export, tensor);
    whole.name = peft_name(c, tensor->module,
                           adapted ? arena_printf(c->arena, ".base_layer%s", role) : role);
    PUSH(c->arena, c->export->tensors, whole);
    c->config.keeps_ties |= tensor->is_twin && has_whole(c, tensor, true);
    return 0;
}

/* A module's last part, such as q_proj, if every module with that name has an adapter. */
static const char *target_name(const struct choosing *c, const char *module)
{
    const char *ending = strrchr(module, '.');

    EACH (other, c->unfused)
        if (!ending || c->is_wrapped ||
            (ends_with(other.module, ending) && !first_adapted(c, &other)))
            return module;
    return ending ? ending + 1 : module;
}

static void list_modules(struct choosing *c)
{
    int adapted_biases = 0, trained_biases = 0;

    EACH (tensor, c->tensors) {
        bool is_adapted = first_adapted(c, &tensor) != NULL, trains = has_whole(c, &tensor, true);

        if (is_adapted && is_router_or_fused(&tensor))
            PUSH(c->arena, c->config.parameters, tensor.name);
        else if (is_adapted)
            add_once(c->arena, &c->config.targets.endings, target_name(c, tensor.module));
        else if (trains && !tensor.is_bare)
            add_once(c->arena, &c->config.saved, tensor.module);
        adapted_biases += is_adapted && ends_with(tensor.name, ".bias");
        trained_biases += is_adapted && ends_with(tensor.name, ".bias") && trains;
    }
    c->config.bias = adapted_biases && trained_biases == adapted_biases ? "lora_only" : "none";
}

static void leave_out_dropout(struct choosing *c)
{
    if (!c->config.parameters.count || c->adapter->dropout == 0)
        return;
    c->config.adapter.dropout = 0;
    PUSH(c->arena, c->export->notices,
         "PEFT takes no dropout beside adapters on experts or routers, so lora_dropout is 0; that "
         "matters only if you train on");
}

/* Only a family's fused experts have a PEFT format that its present releases write. */
static int check_all_named(const struct choosing *c, struct error *err)
{
    EACH (tensor, c->tensors)
        if (range_size(tensor.experts) && adapter_find_layer(c->adapter, tensor.parts.at[0]->name))
            return FAIL(err, IN_FILE(c->export->weights->pieces.source),
                        "%s has an adapter, and its family does not list it as fused; use --format "
                        "hf",
                        tensor.parts.at[0]->name);
    return 0;
}

/* Dropout changes no score, and the tensors themselves show a vocabulary or a tie. */
static void note_lost_vars(struct export *e, const struct model_source *source)
{
    struct hf_model origin;
    struct error no_origin;

    if (!attachment_find(e->weights->files, HF_CONFIG) ||
        weights_origin(e->arena, e->weights, &origin, &no_origin) != 0)
        return;
    EACH (var, origin.source.vars->items) {
        const struct setting *own = setting_find(source->vars, var->name);

        if (own && !ends_with(var->name, "dropout") && !same_text(var->name, "vocab") &&
            !same_text(var->name, "tied") &&
            !same_text(setting_format(e->arena, own), setting_format(e->arena, var)))
            PUSH(e->arena, e->notices,
                 arena_printf(e->arena,
                              "a PEFT folder cannot say that model.vars.%s differs from its "
                              "base's; --format hf can",
                              var->name));
    }
}

/* One from the hub goes by its id, so that other machines find it. */
static void name_base(struct arena *arena, const char *path, struct peft_config *config)
{
    struct hub_name name;
    bool is_from_hub = own_snapshot_name(arena, path, &name);

    config->base = is_from_hub ? name.repo : path;
    config->revision = is_from_hub ? name.revision : "";
}

static int check_has_base(const struct stored_weights *weights, struct error *err)
{
    if (!weights->adapter)
        return FAIL(err, IN_FILE(weights->pieces.source),
                    "these weights have no adapter, so they make no PEFT folder; train with "
                    "lora.rank, or use --format hf");
    if (weights->base.drawn.count)
        return FAIL(err, IN_FILE(weights->pieces.source),
                    "%s is frozen as it was drawn from the seed, so no base that PEFT could load "
                    "has it; use --format hf",
                    weights->base.drawn.at[0].name);
    return 0;
}

static const struct family_spelling *spelling_in_memory(const struct family *family)
{
    for (int i = 0; i < family->spellings.count; i++)
        if (family->spellings.at[i].in_memory)
            return &family->spellings.at[i];
    return family->spellings.at;
}

int export_choose_peft(struct export *e, struct error *err)
{
    const struct stored_weights *weights = e->weights;
    struct choosing c = {.export = e, .arena = e->arena, .adapter = weights->adapter};
    struct model_source source;
    struct hf_model model;

    TRY(check_has_base(weights, err));
    TRY(weights_own_model(e->arena, weights, &source, err));
    TRY(weights_family(e->arena, weights, &source, &model, err));
    TRY(weights_check_tokenizer(weights, model.graph, err));
    TRY(family_map_in_memory(&model.family, model.graph, &c.tensors, err));
    TRY(family_map(&model.family, model.graph, &c.unfused, err));
    TRY(check_all_named(&c, err));
    c.unfused = spelt_tensors(e->arena, spelling_in_memory(&model.family), c.unfused);
    c.tensors = spelt_tensors(e->arena, spelling_in_memory(&model.family), c.tensors);
    c.is_wrapped = model.family.wrapper != NULL;
    c.config = (struct peft_config){.adapter = *weights->adapter};
    name_base(e->arena, weights->base.path, &c.config);
    list_modules(&c);
    leave_out_dropout(&c);
    EACH (tensor, c.tensors)
        TRY(add_tensor(&c, &tensor, err));
    note_lost_vars(e, &source);
    if (!is_hf_folder(weights->base.path))
        PUSH(e->arena, e->notices,
             arena_printf(e->arena,
                          "the base, %s, is no Hugging Face folder; for PEFT, export it too",
                          weights->base.path));
    e->architecture = (model.family.wrapper ? model.family.wrapper : &model.family)->architecture;
    export_add_text(e, PEFT_CONFIG, peft_config_text(e->arena, &c.config));
    return 0;
}
