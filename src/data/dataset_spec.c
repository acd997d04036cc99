/* dataset_spec.c: what a model may know of the data: its inputs, and their usual lengths. */
#include "data/dataset_steps.h"

/* Dimension 1 is positions if features follow it, or if it holds ids. */
static struct input_spec spec_of(const struct stored_tensor *tensor)
{
    bool integers = stored_is_integer(tensor);
    struct input_spec spec = {
        .name = tensor->name,
        .role = INPUT_TENSOR,
        .shape = {.ndims = tensor->box.ndims, .dim = {1}, .kind = {EXTENT_SAMPLES}},
        .dtype = integers ? DTYPE_I32 : DTYPE_F32,
    };

    for (int d = 1; d < tensor->box.ndims; d++)
        spec.shape.dim[d] = tensor->box.at[d].end;
    if (tensor->box.ndims > (integers ? 1 : 2))
        spec.shape.kind[1] = EXTENT_POSITIONS;
    return spec;
}

static bool offers(const struct data_file *file, const struct data_spec *spec)
{
    for (int i = 0; i < spec->inputs.count && i < file->tensors.count; i++) {
        struct input_spec own = spec_of(&file->tensors.at[i]), wanted = spec->inputs.at[i];

        if (!same_text(own.name, wanted.name) || own.dtype != wanted.dtype ||
            !shape_equal(&own.shape, &wanted.shape))
            return false;
    }
    return file->tensors.count == spec->inputs.count;
}

int dataset_tensor_spec(struct arena *arena, const struct config *config, file_list files,
                        struct data_spec *spec, struct error *err)
{
    EACH (tensor, files.at[0]->tensors) {
        struct input_spec input = spec_of(&tensor);

        if (!spec->seq_len && input.shape.kind[1] == EXTENT_POSITIONS)
            spec->seq_len = input.shape.dim[1];
        PUSH(arena, spec->inputs, input);
    }
    if (config->data.seq_len && config->data.seq_len != spec->seq_len)
        return FAIL(err, config_loc(config, "data.seq_len"),
                    "data.seq_len is %" PRId64
                    ", but the tensors of %s bring their own shapes; remove it",
                    config->data.seq_len, files.at[0]->path);
    EACH (file, files)
        if (!offers(file, spec))
            return FAIL(err, IN_FILE(file->path),
                        "its tensors differ from those of %s in name, type or shape; only the "
                        "number of rows may differ",
                        files.at[0]->path);
    return 0;
}

struct data_spec dataset_token_spec(struct arena *arena, const struct config *config,
                                    const struct tokenizer *tokenizer)
{
    int64_t seq_len = config->data.seq_len, vocab = tokenizer_size(tokenizer);
    struct data_spec spec = config->objective.type == OBJECTIVE_DPO
                                ? data_spec_for_pairs(arena, seq_len, vocab)
                                : data_spec_for_tokens(arena, seq_len, vocab);

    spec.has_documents = config->data.document_mask;
    return spec;
}

static bool has_examples(source_list sources)
{
    EACH (source, sources)
        if (source.kind == SOURCE_EXAMPLES)
            return true;
    return false;
}

void dataset_add_lengths(const struct dataset *dataset, struct data_spec *spec)
{
    source_list sources = dataset->train.count ? dataset->train : dataset->valid;
    double weights = 0, length = 0, answered = 0;

    if (!has_examples(dataset->train) && !has_examples(dataset->valid))
        return;
    EACH (source, sources) {
        double weight = dataset->train.count ? source.weight : (double)source_samples(&source);

        weights += weight;
        length += weight * source.mean_length;
        answered += weight * source.mean_answered;
    }
    spec->mean_length = length / weights;
    spec->target_share = answered / length;
}
