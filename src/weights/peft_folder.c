/* peft_folder.c: walks the tensors of the base's family, and takes what the folder has for each. */
#include "weights/peft_folder.h"

#include <xxhash.h>

#include "os/file.h"
#include "weights/base.h"
#include "weights/hf_folder.h"
#include "weights/peft_config.h"

bool is_peft_folder(const char *path)
{
    struct arena arena = {0};
    bool found = path_exists(path_join(&arena, path, PEFT_CONFIG)) &&
                 !path_exists(path_join(&arena, path, HF_WEIGHTS)) &&
                 !path_exists(path_join(&arena, path, HF_INDEX));

    arena_free(&arena);
    return found;
}

struct import {
    struct arena *arena;
    const char *folder, *base;
    struct peft_config config;
    struct pieces theirs;
    bool *used; /* by index in theirs */
    struct stored_weights *weights;
    struct hf_model model;
    mapped_list tensors; /* of the model */
    bool resizes;        /* the folder's vocabulary is not the base's */
    struct adapter *adapter;
    stored_list ours;
    struct error *err;
};

#define ANOTHER_MODEL(im, format, ...)                                                           \
    FAIL((im)->err, IN_FILE((im)->folder), "this adapter is for another model than %s: " format, \
         (im)->base, __VA_ARGS__)

static const struct stored_tensor *find(const struct import *im, const char *module,
                                        const char *rest)
{
    return pieces_first(&im->theirs, arena_printf(im->arena, PEFT_PREFIX "%s%s", module, rest));
}

/* One of the model's tensors, with `wrapper` between its module and its role; or NULL. */
static const struct stored_tensor *find_in(const struct import *im,
                                           const struct mapped_tensor *tensor, const char *wrapper)
{
    const char *role = tensor->name + strlen(tensor->module);

    return find(im, tensor->module, arena_printf(im->arena, "%s%s", wrapper, role));
}

/* The folder's own copy of one of the model's tensors, or NULL. */
static const struct stored_tensor *find_whole(const struct import *im,
                                              const struct mapped_tensor *tensor)
{
    const struct stored_tensor *found = find_in(im, tensor, "");

    return found ? found : find_in(im, tensor, ".base_layer");
}

static int use(struct import *im, const struct stored_tensor *stored, struct box wanted)
{
    if (!box_equal(&wanted, &stored->box))
        return ANOTHER_MODEL(im, "%s is %s, and would have to be %s", stored->name,
                             box_format(&stored->box).text, box_format(&wanted).text);
    im->used[stored - im->theirs.sorted.at] = true;
    return 0;
}

/* PEFT writes a resized table that trains three times, and computes with the plain name's. */
static int pass_over_copies(struct import *im, const struct mapped_tensor *tensor)
{
    static const char *const wrappers[] = {".modules_to_save", ".original_module"};

    for (int i = 0; i < COUNT(wrappers); i++)
        if (find_in(im, tensor, wrappers[i]))
            TRY(use(im, find_in(im, tensor, wrappers[i]), mapped_box(tensor)));
    return 0;
}

/* If the folder has a tied weight twice, reading it compares the two. */
static int take_whole(struct import *im, const struct mapped_tensor *tensor, bool is_adapted)
{
    const struct stored_tensor *stored = find_whole(im, tensor);
    bool trains = peft_saves(&im->config, tensor->module) ||
                  (ends_with(tensor->name, ".bias") &&
                   (same_text(im->config.bias, "all") ||
                    (same_text(im->config.bias, "lora_only") && is_adapted)));

    if (!stored && trains && !tensor->is_twin)
        return ANOTHER_MODEL(im, "it trains %s in full, and has no tensor for it", tensor->name);
    if (!stored)
        return 0;
    TRY(use(im, stored, mapped_box(tensor)));
    TRY(pass_over_copies(im, tensor));
    EACH (part, tensor->parts) {
        bool is_second = adapter_find_whole(im->adapter, part->name) != NULL;

        cut_part(im->arena, tensor, part_index, stored,
                 is_second ? twin_name(im->arena, part->name) : part->name, &im->ours);
        if (!is_second)
            PUSH(im->arena, im->adapter->whole,
                 (struct whole_parameter){.name = part->name, .trains = trains});
    }
    return 0;
}

#define MERGE_IT \
    "merge the adapter into its base with PEFT's merge_and_unload(), and load the result"

struct factors {
    struct stored_tensor a, b;
};

/* A module's A [rank, inputs] and B [outputs, rank]. `key` is what says that it has them. */
static int use_factors(struct import *im, const char *key, const char *module, int64_t outputs,
                       int64_t rank, int64_t inputs, struct factors *factors)
{
    const struct stored_tensor *a = find(im, module, ".lora_A.weight");
    const struct stored_tensor *b = find(im, module, ".lora_B.weight");

    if (!a || !b)
        return ANOTHER_MODEL(im, "%s covers %s, for which it has no lora_%s", key, module,
                             a ? "B" : "A");
    TRY(use(im, a, box_whole(2, (int64_t[]){rank, inputs})));
    TRY(use(im, b, box_whole(2, (int64_t[]){outputs, rank})));
    *factors = (struct factors){.a = *a, .b = *b};
    return 0;
}

/* Of a matrix that is a module's weight. */
static int use_plain_factors(struct import *im, const struct mapped_tensor *weight,
                             struct factors *factors)
{
    const struct adapter *adapter = im->adapter;
    bool is_parameter = peft_adapts_parameter(&im->config, weight->name);
    const char *name = is_parameter ? weight->name : weight->module;
    double rank = (double)adapter->rank;
    bool has_own_rank = peft_patterned(im->config.ranks, name, rank) != rank;

    if (has_own_rank || peft_patterned(im->config.alphas, name, adapter->alpha) != adapter->alpha)
        return FAIL(im->err, IN_FILE(path_join(im->arena, im->folder, PEFT_CONFIG)),
                    "%s covers %s, and that option is supported only for fused experts; " MERGE_IT,
                    has_own_rank ? "rank_pattern" : "alpha_pattern", name);
    return use_factors(im, is_parameter ? "target_parameters" : "target_modules", weight->module,
                       mapped_box(weight).at[weight->transposed].end, adapter->rank,
                       shape_width(&weight->parts.at[0]->master->shape), factors);
}

/* B is cut as the weight is, and all the parts share A. */
static int take_adapter(struct import *im, const struct mapped_tensor *weight)
{
    const struct mapped_tensor rows = {.parts = weight->parts, .groups = weight->groups};
    struct factors factors;

    TRY(use_plain_factors(im, weight, &factors));
    adapter_add_stack(im->model.graph, weight->layers, im->adapter);
    EACH (path, weight->layers)
        cut_part(im->arena, &rows, path_index, &factors.b,
                 adapted_b(im->arena, adapter_find_layer(im->adapter, path)), &im->ours);
    factors.a.name = adapted_a(im->arena, adapter_find_layer(im->adapter, weight->layers.at[0]));
    PUSH(im->arena, im->ours, factors.a);
    return 0;
}

/* Takes a stored matrix for those experts' matrices of that size. */
static void take_as_stack(struct import *im, struct stored_tensor stored, const char *name,
                          struct range experts, int64_t rows, int64_t columns)
{
    stored.name = name;
    stored.box = (struct box){.ndims = 3, .at = {experts, {0, rows}, {0, columns}}};
    PUSH(im->arena, im->ours, stored);
}

/* Up to transformers 4, each of an expert's matrices was a linear module. */
static int take_one_expert(struct import *im, const struct mapped_tensor *weight)
{
    const struct parameter *stack = weight->parts.at[0];
    const struct adapted_layer layer = {
        .path = stack->name, .a_from = stack->name, .has_experts = true};
    const int64_t *dim = stack->master->shape.dim, rank = im->adapter->rank;
    bool is_adapted = peft_adapts(&im->config, weight->module, false);
    struct factors factors;

    if (is_adapted && weight->experts.begin == 0)
        PUSH(im->arena, im->adapter->layers, layer);
    if (is_adapted != (adapter_find_layer(im->adapter, layer.path) != NULL))
        return FAIL(im->err, IN_FILE(im->folder),
                    "%s has %s adapter, unlike the first expert of its layer, and all must be "
                    "alike; " MERGE_IT,
                    weight->module, is_adapted ? "an" : "no");
    if (!is_adapted)
        return 0;
    TRY(use_plain_factors(im, weight, &factors));
    take_as_stack(im, factors.a, adapted_a(im->arena, &layer), weight->experts, rank, dim[2]);
    take_as_stack(im, factors.b, adapted_b(im->arena, &layer), weight->experts, dim[1], rank);
    return 0;
}

/* A is [experts, rank, inputs], and B [outputs, rank, experts]. Each is stored as a matrix. */
static int take_fused_experts(struct import *im, const struct mapped_tensor *tensor)
{
    const struct adapter *adapter = im->adapter;
    const int64_t *dim = tensor->parts.at[0]->master->shape.dim;
    const struct range experts = {0, dim[0]};
    struct adapted_layer layer = {
        .a_from = tensor->parts.at[0]->name,
        .has_experts = true,
        .rank = (int64_t)peft_patterned(im->config.ranks, tensor->name, (double)adapter->rank),
        .alpha = peft_patterned(im->config.alphas, tensor->name, adapter->alpha)};
    struct factors factors;

    TRY(use_factors(im, "target_parameters",
                    peft_wrapper(im->arena, &im->config, im->tensors, tensor),
                    tensor->parts.count * dim[1], dim[0] * layer.rank, dim[2], &factors));
    take_as_stack(im, factors.a, adapted_a(im->arena, &layer), experts, layer.rank, dim[2]);
    EACH (part, tensor->parts) {
        struct range rows = {part_index * dim[1], (part_index + 1) * dim[1]};
        struct stored_tensor b = stored_rows(&factors.b, rows, false);

        b.column_stride = dim[0];
        layer.path = part->name;
        take_as_stack(im, b, adapted_b(im->arena, &layer), experts, dim[1], layer.rank);
        PUSH(im->arena, im->adapter->layers, layer);
    }
    return 0;
}

static int take_tensor(struct import *im, const struct mapped_tensor *tensor)
{
    bool is_target = peft_adapts_parameter(&im->config, tensor->name);
    bool is_adapted = layer_is_adaptable(graph_find_layer(im->model.graph, tensor->layers.at[0])) &&
                      (is_target || peft_adapts(&im->config, tensor->module,
                                                tensor->parts.at[0]->has_token_rows));

    if (range_size(tensor->experts))
        TRY(take_one_expert(im, tensor));
    else if (tensor->is_fused && is_target)
        TRY(take_fused_experts(im, tensor));
    else if (is_adapted && ends_with(tensor->name, ".weight"))
        TRY(take_adapter(im, tensor));
    return take_whole(im, tensor, is_adapted);
}

static int check_parameter_targets(const struct import *im)
{
    EACH (tensor, im->tensors)
        if (peft_adapts_parameter(&im->config, tensor.name) && !is_router_or_fused(&tensor))
            return FAIL(im->err, IN_FILE(path_join(im->arena, im->folder, PEFT_CONFIG)),
                        "target_parameters covers %s, and that option is supported only for "
                        "routers and fused experts; " MERGE_IT,
                        tensor.name);
    return 0;
}

/* An adapter for all of a wrapper's q_proj also has tensors for its vision tower's. */
static bool is_beside_the_text(const struct import *im, const char *name)
{
    return starts_with(name, PEFT_PREFIX) &&
           family_carrier(&im->model.family, name + strlen(PEFT_PREFIX));
}

static int check_all_used(const struct import *im)
{
    const char *left_out = NULL;

    EACH (stored, im->theirs.sorted) {
        if (im->used[stored_index])
            continue;
        if (is_beside_the_text(im, stored.name)) {
            left_out = stored.name;
            continue;
        }
        if (strstr(stored.name, ".lora_embedding_"))
            return FAIL(im->err, IN_FILE(im->folder),
                        "%s adapts an embedding, and only linear layers take adapters; " MERGE_IT,
                        stored.name);
        return ANOTHER_MODEL(im, "under its " PEFT_CONFIG ", that model has no use for %s",
                             stored.name);
    }
    if (left_out)
        PUSH(im->arena, im->weights->notices,
             arena_printf(im->arena,
                          "%s: tensors outside the language model, such as %s, change no text and "
                          "are left out, also of an export",
                          im->folder, left_out));
    if (!im->adapter->layers.count)
        return ANOTHER_MODEL(im, "%s covers none of its linear layers", "target_modules");
    return 0;
}

/* PEFT leaves out a resized embedding if the head has an adapter. */
static int check_resized_tables(const struct import *im)
{
    EACH (tensor, im->tensors) {
        const struct parameter *table = tensor.parts.at[0];

        if (im->resizes && table->has_token_rows && !adapter_find_whole(im->adapter, table->name))
            return FAIL(im->err, IN_FILE(im->folder),
                        "this adapter makes the vocabulary %" PRId64 " tokens, and has no %s of "
                        "that size; train it with that module in modules_to_save",
                        table->master->shape.dim[0], tensor.name);
    }
    return 0;
}

static int count_found(const struct import *im, mapped_list tensors)
{
    int found = 0;

    EACH (tensor, tensors)
        found += find(im, tensor.module, ".lora_A.weight") || find_whole(im, &tensor);
    return found;
}

/* The tensors take the spelling in which the folder has the most of them. Experts count as fused
 * unless it has some that are not. */
static int map_model(struct import *im)
{
    const struct family *family = &im->model.family;
    struct model_source source;
    mapped_list ways[2];
    int most = -1;

    TRY(weights_own_model(im->arena, im->weights, &source, im->err));
    TRY(weights_family(im->arena, im->weights, &source, &im->model, im->err));
    TRY(family_map_in_memory(family, im->model.graph, &ways[0], im->err));
    TRY(family_map(family, im->model.graph, &ways[1], im->err));
    for (int way = 0; way < COUNT(ways); way++)
        EACH (spelling, family->spellings) {
            mapped_list spelt = spelt_tensors(im->arena, &spelling, ways[way]);
            int found = count_found(im, spelt);

            if (found > most)
                im->tensors = spelt;
            most = MAX(most, found);
        }
    return 0;
}

static void set_var(struct import *im, const char *name, enum setting_type type, int64_t value)
{
    struct model_source changed = {.vars = im->weights->vars};

    model_set_var(im->arena, &changed, name,
                  &(struct setting){.type = type, .integer = value, .real = (double)value});
    im->weights->vars = changed.vars;
}

/* The head then has a weight of its own: the folder's, or else a copy of the base's. */
static void untie(struct import *im, const struct mapped_tensor *twin)
{
    const char *name = arena_printf(im->arena, "%s.weight", twin->layers.at[0]);

    set_var(im, "tied", SETTING_BOOL, false);
    if (find_whole(im, twin))
        return;
    pieces_copy(im->arena, &im->weights->pieces, twin->parts.at[0]->name, name, &im->ours);
    PUSH(im->arena, im->adapter->whole, (struct whole_parameter){.name = name});
}

/* The folder's tables may have another vocabulary, and PEFT trains a copy of one that is tied. */
static void follow_tables(struct import *im)
{
    bool trains_one = false;

    EACH (tensor, im->tensors) {
        const struct stored_tensor *stored = find_whole(im, &tensor);

        if (!tensor.parts.at[0]->has_token_rows)
            continue;
        if (stored && stored->box.at[0].end != mapped_box(&tensor).at[0].end) {
            set_var(im, "vocab", SETTING_INT, stored->box.at[0].end);
            im->resizes = true;
        }
        trains_one |= peft_saves(&im->config, tensor.module);
        if (tensor.is_twin && trains_one && !im->config.keeps_ties)
            untie(im, &tensor);
    }
}

/* The folder's tensors, and those of the base that they do not replace. */
static void lay_over_base(struct import *im)
{
    struct pieces *pieces = &im->weights->pieces;

    EACH (piece, pieces->sorted) {
        const char *name = untwinned_name(im->arena, piece.name);

        if (starts_with(name, CARRIED) ||
            (is_parameter_name(name) && !adapter_find_whole(im->adapter, name)))
            PUSH(im->arena, im->ours, piece);
    }
    pieces->source = im->folder;
    pieces->sorted = im->ours;
    pieces->fingerprint = XXH3_64bits_withSeed(&im->theirs.fingerprint,
                                               sizeof im->theirs.fingerprint, pieces->fingerprint);
    pieces_sort(pieces);
}

/* If the base is a checkpoint, its run's scores and DPO margins say nothing of the adapter, and its
 * rounding is only for the tensors that remain. */
static void forget_base_run(struct import *im)
{
    struct manifest *manifest = &im->weights->manifest;
    text_table storage = {0};

    EACH (rounded, manifest->storage)
        if (!adapter_find_whole(im->adapter, rounded.name))
            PUSH(im->arena, storage, rounded);
    manifest->storage = storage;
    manifest->attachments = (attachment_list){0};
    manifest->progress = (struct progress){0};
}

static void take_tokenizer(struct import *im)
{
    static const char *const settings[] = {"tokenizer_config.json", "chat_template.jinja"};
    struct tokenizer own;

    if (!folder_has_tokenizer(im->folder)) {
        for (int i = 0; i < COUNT(settings); i++)
            if (path_exists(path_join(im->arena, im->folder, settings[i])))
                PUSH(im->arena, im->weights->notices,
                     arena_printf(im->arena,
                                  "%s: %s is left out, as there is no tokenizer.json beside it; to "
                                  "use it, copy the base's there",
                                  im->folder, settings[i]));
        return;
    }
    if (tokenizer_open(im->arena, im->folder, NOWHERE, &own, im->err) == 0)
        im->weights->tokenizer = own;
    else
        PUSH(im->arena, im->weights->notices, arena_strdup(im->arena, im->err->message));
}

static int add_adapter(struct import *im)
{
    if (im->weights->adapter)
        return FAIL(im->err, IN_FILE(im->base),
                    "this has an adapter already, and cannot be another's base; merge it with "
                    "apt-train export");
    TRY(map_model(im));
    follow_tables(im);
    if (im->weights->vars)
        TRY(map_model(im));
    TRY(check_parameter_targets(im));
    EACH (tensor, im->tensors)
        TRY(take_tensor(im, &tensor));
    TRY(check_all_used(im));
    TRY(check_resized_tables(im));
    lay_over_base(im);
    forget_base_run(im);
    im->weights->adapter = im->adapter;
    take_tokenizer(im);
    return 0;
}

static int open_files(struct import *im)
{
    name_list file = {0};

    TRY(peft_config_read(im->arena, path_join(im->arena, im->folder, PEFT_CONFIG), &im->config,
                         im->err));
    PUSH(im->arena, file, path_join(im->arena, im->folder, PEFT_WEIGHTS));
    if (!path_exists(file.at[0]))
        return FAIL(im->err, IN_FILE(im->folder),
                    "there is no " PEFT_WEIGHTS ", and no other format is read; load the adapter "
                    "in PEFT, and write it with save_pretrained()");
    TRY(pieces_open(im->arena, im->folder, file, NOWHERE, &im->theirs, im->err));
    im->used = NEW_ARRAY(im->arena, bool, im->theirs.sorted.count);
    im->adapter = arena_copy(im->arena, &im->config.adapter, 1, sizeof *im->adapter);
    return 0;
}

/* A relative path starts from the working directory, as in PEFT, or else from beside the folder. */
static int find_named_base(struct import *im)
{
    const char *named = im->config.base;
    const char *parent = path_folder(im->arena, path_resolved(im->arena, im->folder));

    im->base = path_exists(named) ? named : path_join(im->arena, parent, named);
    if (*named && path_exists(im->base))
        return 0;
    return FAIL(im->err, IN_FILE(im->folder),
                "this folder holds only an adapter, and its base, \"%.300s\", is no folder here; "
                "say where that is with --base PATH",
                named);
}

int peft_folder_open(struct arena *arena, const char *folder, const char *base,
                     struct loc base_named_at, struct stored_weights *weights, struct error *err)
{
    struct import im = {
        .arena = arena, .folder = folder, .base = base, .weights = weights, .err = err};
    struct error of_base;

    *weights = (struct stored_weights){0};
    TRY(open_files(&im));
    if (!base)
        TRY(find_named_base(&im));

    /* A base that has only its config.json fails too, but is enough for a plan. */
    bool has_tensors = weights_open_alone(arena, im.base, base_named_at, weights, &of_base) == 0 &&
                       (weights->adapter || base_adopt(arena, weights, &of_base) == 0);
    if ((has_tensors || weights->is_hugging_face) && add_adapter(&im) != 0) {
        *weights = (struct stored_weights){0};
        return -1;
    }
    if (has_tensors)
        return 0;
    *err = of_base;
    return -1;
}
