/* hf_folder.c: finds the files, and cuts their tensors into views of our parameters. */
#include "weights/hf_folder.h"

#include "checkpoint/run_folder.h"
#include "os/file.h"
#include "store/json_file.h"
#include "weights/peft_folder.h"

bool is_hf_folder(const char *path)
{
    struct arena arena = {0};
    struct error unreadable;
    step_list checkpoints;
    bool found =
        path_exists(path_join(&arena, path, HF_CONFIG)) && !is_peft_folder(path) &&
        !is_checkpoint_folder(&arena, path) &&
        (run_checkpoints(&arena, path, &checkpoints, &unreadable) != 0 || !checkpoints.count);

    arena_free(&arena);
    return found;
}

const char *twin_name(struct arena *arena, const char *name)
{
    return arena_printf(arena, "%s/twin", name);
}

const char *untwinned_name(struct arena *arena, const char *name)
{
    return ends_with(name, "/twin") ? path_folder(arena, name) : name;
}

struct import {
    struct arena *arena;
    const struct family *family;
    struct pieces theirs;
    bool *used; /* by index in theirs */
    stored_list ours;
    struct error *err;
};

/* In any spelling. */
static const struct stored_tensor *find(const struct import *im, const char *name)
{
    EACH (spelling, im->family->spellings) {
        const struct stored_tensor *found =
            pieces_first(&im->theirs, spelt_name(im->arena, &spelling, name));

        if (found)
            return found;
    }
    return starts_with(name, im->family->prefix)
               ? pieces_first(&im->theirs, name + strlen(im->family->prefix))
               : NULL;
}

void cut_part(struct arena *arena, const struct mapped_tensor *tensor, int part,
              const struct stored_tensor *stored, const char *name, stored_list *views)
{
    run_list runs = mapped_runs(arena, tensor);
    struct stored_tensor whole = *stored;

    if (tensor->unsqueezed) {
        whole.box.ndims--;
        for (int d = tensor->unsqueezed; d < whole.box.ndims; d++)
            whole.box.at[d] = whole.box.at[d + 1];
        whole.box.at[whole.box.ndims] = (struct range){0};
    }
    if (tensor->is_fused || range_size(tensor->experts)) /* a row's shape is the parameter's */
        whole.box = shape_bind(&tensor->parts.at[0]->master->shape, (struct binding){0});
    whole.name = name;
    whole.is_minus_one = tensor->minus_one;
    EACH (run, runs) {
        struct stored_tensor view = stored_rows(&whole, run.stored, tensor->transposed);

        view.box.at[0] = run.rows;
        if (run.part == part)
            PUSH(arena, *views, view);
    }
}

static int check_reals(const struct import *im, const struct stored_tensor *stored)
{
    if (stored_is_integer(stored))
        return FAIL(im->err, IN_FILE(stored->path),
                    "%s holds integers; use a model that is not quantized", stored->name);
    return 0;
}

static int take(struct import *im, const struct mapped_tensor *tensor,
                const struct stored_tensor *stored, bool as_twin)
{
    struct box wanted = mapped_box(tensor);

    if (!box_equal(&wanted, &stored->box))
        return FAIL(im->err, IN_FILE(stored->path), "%s is %s, but " HF_CONFIG " makes it %s",
                    stored->name, box_format(&stored->box).text, box_format(&wanted).text);
    TRY(check_reals(im, stored));
    im->used[stored - im->theirs.sorted.at] = true;
    EACH (part, tensor->parts)
        cut_part(im->arena, tensor, part_index, stored,
                 as_twin ? twin_name(im->arena, part->name) : part->name, &im->ours);
    return 0;
}

/* Files may hold a tied weight under either of its names, or both. */
static int take_with_twins(struct import *im, const struct mapped_tensor *tensor, mapped_list twins)
{
    const struct stored_tensor *stored = find(im, tensor->name);
    bool taken = stored != NULL;

    if (stored)
        TRY(take(im, tensor, stored, false));
    EACH (twin, twins) {
        if (twin.parts.at[0] != tensor->parts.at[0])
            continue;
        stored = find(im, twin.name);
        if (stored)
            TRY(take(im, &twin, stored, taken));
        taken |= stored != NULL;
    }
    if (!taken)
        return FAIL(im->err, IN_FILE(im->theirs.source),
                    "there is no tensor %s, which the model in " HF_CONFIG " needs",
                    spelt_name(im->arena, im->family->spellings.at, tensor->name));
    return 0;
}

/* Marks, by their index, the parameters that the files hold in the fused way. */
static int take_fused(struct import *im, const struct graph *graph, bool *is_taken)
{
    mapped_list tensors;

    TRY(family_map_fused(im->family, graph, &tensors, im->err));
    EACH (tensor, tensors) {
        const struct stored_tensor *stored = find(im, tensor.name);

        if (!stored)
            continue;
        TRY(take(im, &tensor, stored, false));
        EACH (part, tensor.parts)
            is_taken[part->index] = true;
    }
    return 0;
}

/* Each tensor without a place must be skipped or carried. */
static int take_the_rest(struct import *im)
{
    EACH (stored, im->theirs.sorted) {
        const struct stored_tensor *first = pieces_first(&im->theirs, stored.name);

        if (first->path != stored.path)
            return FAIL(im->err, IN_FILE(stored.path), "%s is in %s too; keep one", stored.name,
                        first->path);
        if (im->used[stored_index] || matches_any(im->family->skipped, stored.name))
            continue;
        if (!family_carrier(im->family, stored.name))
            return FAIL(im->err, IN_FILE(stored.path),
                        "the %s model in " HF_CONFIG " has no use for %s, which would be lost",
                        im->family->type, stored.name);
        TRY(check_reals(im, &stored));
        stored.name = arena_printf(im->arena, CARRIED "%s", stored.name);
        PUSH(im->arena, im->ours, stored);
    }
    return 0;
}

static int open_files(struct import *im, const char *folder, const struct hf_model *model,
                      mapped_list *tensors)
{
    name_list files = {0};

    TRY(weights_files(im->arena, folder, &files, im->err));
    TRY(pieces_open(im->arena, folder, files, NOWHERE, &im->theirs, im->err));
    return family_map(&model->family, model->graph, tensors, im->err);
}

int hf_folder_open(struct arena *arena, const char *folder, const struct hf_model *model,
                   struct pieces *pieces, struct error *err)
{
    struct import im = {.arena = arena, .family = &model->family, .err = err};
    bool *is_taken = NEW_ARRAY(arena, bool, model->graph->parameters.count);
    mapped_list tensors, twins = {0};

    TRY(open_files(&im, folder, model, &tensors));
    im.used = NEW_ARRAY(arena, bool, im.theirs.sorted.count);
    EACH (tensor, tensors)
        if (tensor.is_twin)
            PUSH(arena, twins, tensor);
    TRY(take_fused(&im, model->graph, is_taken));
    EACH (tensor, tensors)
        if (!tensor.is_twin && !is_taken[tensor.parts.at[0]->index])
            TRY(take_with_twins(&im, &tensor, twins));
    TRY(take_the_rest(&im));
    *pieces = pieces_of(folder, im.ours);
    pieces->fingerprint = im.theirs.fingerprint;
    return 0;
}

/* Any fault shows again when the folder is opened. */
static bool must_untie(const char *folder, const char *config)
{
    struct arena arena = {0};
    struct error later;
    struct hf_model model;
    struct import im = {.arena = &arena, .family = &model.family, .err = &later};
    mapped_list tensors;
    bool has_head = false;

    if (strstr(config, HF_TEXT_CONFIG) &&
        hf_model_read(&arena, folder, config, &model, &later) == 0 && model.tie_is_disputed &&
        open_files(&im, folder, &model, &tensors) == 0)
        EACH (tensor, tensors)
            has_head |= tensor.is_twin && find(&im, tensor.name);
    arena_free(&arena);
    return has_head;
}

int hf_folder_config(struct arena *arena, const char *folder, struct document *text,
                     struct error *err)
{
    const char *path = path_join(arena, folder, HF_CONFIG);
    json_t *config;

    TRY(json_file_read(arena, path, text, err));
    if (!must_untie(folder, text->text))
        return 0;
    TRY(json_object_parse(path, text->text, &config, err));
    json_object_set_new(config, HF_TIE, json_false());
    text->text = json_text(arena, config);
    text->size = (int64_t)strlen(text->text);
    json_decref(config);
    return 0;
}

static int compare_twin(struct arena *scratch, const struct pieces *pieces, const char *name,
                        const struct box *box, const float *data, struct error *err)
{
    const char *twin = twin_name(scratch, name);

    if (!pieces_first(pieces, twin))
        return 0;

    float *copy = NEW_ARRAY(scratch, float, box_count(box));
    TRY(pieces_read(pieces, twin, box, copy, err));
    for (int64_t i = 0; i < box_count(box); i++)
        if (float_bits(copy[i]) != float_bits(data[i]))
            return FAIL(err, IN_FILE(pieces->source),
                        "%s is tied, but the files hold two different tensors for it; set " HF_TIE
                        " to false in " HF_CONFIG,
                        name);
    return 0;
}

int weight_read(const struct pieces *pieces, const char *name, const struct box *box, float *data,
                struct error *err)
{
    struct arena scratch = {0};

    TRY(pieces_read(pieces, name, box, data, err));

    int status = compare_twin(&scratch, pieces, name, box, data, err);
    arena_free(&scratch);
    return status;
}
