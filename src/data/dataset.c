/* dataset.c: opens the sources that the settings name, and checks that they belong together. */
#include "data/dataset.h"

#include <sys/stat.h>

#include "data/dataset_text.h"
#include "data/phases.h"
#include "data/valid_sets.h"
#include "os/file.h"

/* Bytes for each rank, which take some seconds. */
static const int64_t MOST_CHECKED_AT_START = 4 * GIB;

static void list_files(struct arena *arena, struct dataset *dataset)
{
    const source_list lists[] = {dataset->train, dataset->valid};

    for (int i = 0; i < COUNT(lists); i++)
        EACH (source, lists[i])
            for (int f = 0; f < source.files.count; f++)
                PUSH(arena, dataset->files, &source.files.at[f]);
}

static file_list all_files(struct arena *arena, const struct dataset *dataset)
{
    file_list files = {0};

    EACH (file, dataset->files)
        PUSH(arena, files, file);
    return files;
}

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

static int describe_tensors(struct arena *arena, const struct config *config, file_list files,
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

static int need_seq_len(const struct config *config, struct error *err)
{
    if (!config->data.seq_len)
        return FAIL(err, config_loc(config, "data.seq_len"),
                    "data.seq_len is missing; set the number of tokens per sample");
    return 0;
}

static int check_may_hold_pairs(const struct config *config, file_list files, struct error *err)
{
    EACH (file, files)
        if (config->objective.type == OBJECTIVE_DPO && !format_has_rows(file->format) &&
            path_exists(file->path))
            return FAIL(err, file->named_at,
                        "%s has no rows, and objective.type = \"dpo\" needs pairs; give rows with "
                        "\"prompt\", \"chosen\" and \"rejected\", as JSONL, Parquet or CSV",
                        file->path);
    return 0;
}

static void hold_out(struct arena *arena, struct dataset *dataset, double share)
{
    dataset->holds_out = share > 0;
    for (int i = 0; share > 0 && i < dataset->train.count; i++) {
        struct source *kept = &dataset->train.at[i], held = *kept;

        kept->units.end = source_kept_units(kept, share);
        held.units.begin = kept->units.end;
        while (held.listed.count && held.listed.at->units.begin < held.units.begin) {
            held.listed.at++;
            held.listed.count--;
        }
        PUSH(arena, dataset->valid, held);
    }
    if (dataset->holds_out)
        PUSH(arena, dataset->valid_sets, (struct valid_set){NULL, {0, dataset->valid.count}});
}

static int check_not_empty(const struct source *source, const char *use, struct error *err)
{
    bool is_stream = source->kind == SOURCE_STREAM;

    if (source_samples(source) > 0)
        return 0;
    return FAIL(err, source->files.at[0].named_at,
                "%s gives %" PRId64 " %s for %s, and one sample takes %" PRId64
                "; add data, or change data.seq_len or data.holdout",
                source->files.at[0].path, range_size(source->units), is_stream ? "tokens" : "rows",
                use, is_stream ? source->seq_len + 1 : 1);
}

static void note_lengths(struct source *source, struct cut_counts cuts)
{
    double samples = (double)source_samples(source), whole = (double)source->seq_len;

    source->lengths = (struct range){cuts.shortest, cuts.longest + 1};
    source->mean_length =
        source->kind == SOURCE_EXAMPLES ? (double)cuts.positions / samples : whole;
    source->mean_answered =
        source->kind == SOURCE_EXAMPLES ? (double)cuts.answered / samples : whole;
}

/* A pair that would keep none of an answer has been skipped. */
static const char *cut_warning(struct arena *arena, const struct source *source, const char *use,
                               struct cut_counts cuts)
{
    const char *effect =
        source->is_paired
            ? "their answers are compared only that far"
            : arena_printf(arena, "%" PRId64 " keep none of their answer", cuts.unanswered);

    return arena_printf(arena,
                        "warning: %s%s: %" PRId64 " of %" PRId64
                        " %s for %s are cut off at data.seq_len, and lose %" PRId64 " tokens; %s",
                        source->files.at[0].path, source->files.count > 1 ? " and others" : "",
                        cuts.rows, source_samples(source), source->is_paired ? "pairs" : "examples",
                        use, cuts.tokens, effect);
}

static int review_sources(struct arena *arena, source_list sources, const char *use,
                          name_list *notices, struct error *err)
{
    EACH (source, sources) {
        const struct data_file *first = source.files.at;
        struct cut_counts cuts;

        TRY(check_not_empty(&source, use, err));
        TRY(source_count_cuts(&source, &cuts, err));
        note_lengths(&sources.at[source_index], cuts);
        if (cuts.unanswered == source_samples(&source))
            return FAIL(err, first->named_at,
                        "no example of %s for %s reaches its answer within %" PRId64
                        " tokens; raise data.seq_len",
                        first->path, use, source.seq_len);
        if (cuts.rows > 0)
            PUSH(arena, *notices, cut_warning(arena, &source, use, cuts));
    }
    return 0;
}

static int check_training_form(struct arena *arena, const struct setting *train, struct error *err)
{
    int count = sources_named(arena, train).count;

    if (count > MOST_SOURCES)
        return FAIL(err, train->loc,
                    "data.train mixes %d sources, and the limit is %d; give one source several "
                    "files, with a list or a glob",
                    count, MOST_SOURCES);
    return sources_check_form(arena, train, err);
}

static int list_training_sources(struct arena *arena, const struct config *config,
                                 source_list *sources, struct error *err)
{
    source_list named = sources_named(arena, config->data.train);

    TRY(check_training_form(arena, config->data.train, err));
    TRY(sources_list(arena, config->data.train, config->data.format, sources, err));
    EACH (source, named)
        sources->at[source_index].name = source.name;
    return 0;
}

static int list_sources(struct arena *arena, const struct config *config, struct dataset *dataset,
                        struct error *err)
{
    *dataset = (struct dataset){.seed = config->train.seed, .shuffle = config->data.shuffle};
    if (config->data.train)
        TRY(list_training_sources(arena, config, &dataset->train, err));
    if (config->data.valid)
        TRY(valid_sets_list(arena, config, dataset, err));

    source_list scored = config->data.valid ? dataset->valid : dataset->train;
    for (int i = 0; i < scored.count; i++)
        scored.at[i].listing = config->eval.listing;
    list_files(arena, dataset);
    return 0;
}

static struct data_spec describe_tokens(struct arena *arena, const struct config *config,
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

/* Of the training mix, or without one of the validation data. */
static void describe_lengths(const struct dataset *dataset, struct data_spec *spec)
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

/* Scoring alone leaves out the training data, which the key may be meant for. */
static int mark_documents(const struct config *config, struct dataset *dataset, struct error *err)
{
    const source_list lists[] = {dataset->train, dataset->valid};
    struct loc loc = config_loc(config, "data.document_mask");
    int32_t end = tokenizer_end(&dataset->tokenizer);
    bool has_stream = false;

    for (int i = 0; i < COUNT(lists); i++)
        for (int k = 0; k < lists[i].count; k++) {
            lists[i].at[k].end_token = end;
            has_stream |= lists[i].at[k].kind == SOURCE_STREAM;
        }
    if (!has_stream && (config->data.train || dataset->files.at[0]->format == FORMAT_TENSORS))
        return FAIL(
            err, loc,
            "data.document_mask has no effect, as no data is a stream of tokens; remove it");
    if (has_stream && end == NO_TOKEN)
        return FAIL(err, loc,
                    "data.document_mask finds documents by the end token, and %s; set "
                    "data.tokenizer to one that has it",
                    dataset->tokenizer.kind == TOKENIZER_NONE ? "the data has no tokenizer"
                                                              : "the tokenizer has none");
    return 0;
}

/* Looks at a spread of the source's samples. */
static int warn_if_undivided(struct arena *arena, const struct source *source, name_list *notices,
                             struct error *err)
{
    const struct data_input positions = {.role = INPUT_POSITIONS};
    const struct box last = {.ndims = 2, .at = {{0, 1}, {source->seq_len - 1, source->seq_len}}};
    int64_t all = source_samples(source), count = MIN(all, 256);
    int32_t position = (int32_t)source->seq_len - 1;
    struct reader reader = {.file = NULL};
    int status = 0;

    for (int64_t i = 0; status == 0 && i < count && position == source->seq_len - 1; i++)
        status = source_read(&reader, source, i * (all / count), &positions, last, &position, err);
    reader_close(&reader);
    if (status == 0 && position == source->seq_len - 1)
        PUSH(arena, *notices,
             arena_printf(arena,
                          "warning: data.document_mask may have no effect on %s: no document ends "
                          "within the %" PRId64 " samples that were looked at",
                          source->files.at[0].path, count));
    return status;
}

int dataset_open(struct arena *arena, const struct config *config, const struct tokenizer *loaded,
                 struct data_progress *progress, struct dataset *dataset, struct error *err)
{
    TRY(list_sources(arena, config, dataset, err));
    TRY(phases_check(arena, config, err));

    file_list files = all_files(arena, dataset);
    const struct data_file *tensors = first_with_format(files, FORMAT_TENSORS, true);
    const struct data_file *tokens = first_with_format(files, FORMAT_TENSORS, false);
    if (files.count == 0)
        return FAIL(err, config_loc(config, "data.train"), "data.train is missing; name a file");
    TRY(check_may_hold_pairs(config, files, err));
    if (tensors && tokens)
        return FAIL(err, tensors->named_at, "%s holds tensors and %s tokens; use one kind",
                    tensors->path, tokens->path);
    if (tokens)
        TRY(need_seq_len(config, err));
    TRY(dataset_choose_tokenizer(arena, config, files, loaded, progress, dataset, err));

    int64_t seq_len = tokens ? config->data.seq_len : 0;
    TRY(dataset_open_sources(arena, config, files, seq_len, progress, dataset, err));
    TRY(dataset_pin(arena, dataset, err));
    hold_out(arena, dataset, config->data.holdout);
    TRY(valid_sets_check(arena, dataset, err));
    if (config->data.document_mask)
        TRY(mark_documents(config, dataset, err));
    TRY(review_sources(arena, dataset->train, "training", &dataset->notices, err));
    TRY(review_sources(arena, dataset->valid, "validation", &dataset->notices, err));
    EACH (source, dataset->train)
        if (config->data.document_mask && source.kind == SOURCE_STREAM)
            TRY(warn_if_undivided(arena, &source, &dataset->notices, err));
    dataset_set_mix(arena, dataset, dataset_first_mix(arena, dataset));

    dataset->spec.vocab = tokenizer_size(&dataset->tokenizer);
    if (tensors)
        return describe_tensors(arena, config, files, &dataset->spec, err);
    dataset->spec = describe_tokens(arena, config, &dataset->tokenizer);
    describe_lengths(dataset, &dataset->spec);
    return 0;
}

/* Whether some may hold examples, and all the text is tokenized in a few seconds. */
static bool has_few_rows(file_list files)
{
    const int64_t most_bytes = 32 * MIB, compression = 4;
    bool has_rows = false;
    int64_t bytes = 0;

    EACH (file, files) {
        struct stat status;

        if (starts_with(file->path, "hf://")) /* plan downloads no data */
            return false;
        has_rows |= format_has_rows(file->format);
        if (format_is_text(file->format) && stat(file->path, &status) == 0)
            bytes += status.st_size *
                     (file->is_compressed || file->format == FORMAT_PARQUET ? compression : 1);
    }
    return has_rows && bytes <= most_bytes;
}

static int describe(struct arena *arena, const struct config *config,
                    const struct tokenizer *loaded, bool may_tokenize, struct dataset *dataset,
                    struct error *err)
{
    struct error absent;
    file_list files = {0};

    if (config->data.train)
        TRY(check_training_form(arena, config->data.train, err));
    if (config->data.valid)
        TRY(valid_sets_check_form(arena, config->data.valid, err));
    if (list_sources(arena, config, dataset, &absent) == 0)
        files = all_files(arena, dataset);
    TRY(check_may_hold_pairs(config, files, err));
    if (first_with_format(files, FORMAT_TENSORS, true) || config->data.format == FORMAT_TENSORS ||
        (may_tokenize && has_few_rows(files)))
        return dataset_open(arena, config, loaded, &(struct data_progress){0}, dataset, err);
    TRY(phases_check(arena, config, err));
    TRY(need_seq_len(config, err));
    if (may_tokenize)
        TRY(dataset_choose_tokenizer(arena, config, files, loaded, &(struct data_progress){0},
                                     dataset, err));
    dataset->spec = describe_tokens(arena, config, &dataset->tokenizer);
    dataset->is_unread = true;
    return 0;
}

int dataset_describe(struct arena *arena, const struct config *config,
                     const struct tokenizer *loaded, struct dataset *dataset, struct error *err)
{
    return describe(arena, config, loaded, true, dataset, err);
}

int dataset_describe_untokenized(struct arena *arena, const struct config *config,
                                 struct dataset *dataset, struct error *err)
{
    return describe(arena, config, NULL, false, dataset, err);
}

static int check_has_targets(const struct source *source, const struct graph *graph,
                             const char *use, struct error *err)
{
    bool found = true;

    if (source->kind == SOURCE_TENSORS)
        TRY(source_has_targets(source, graph, &found, err));
    if (found)
        return 0;
    return FAIL(err, source->files.at[0].named_at,
                "%s%s has no target for %s: all are negative, and so ignored; give the positions "
                "to learn from an id of 0 or more",
                source->files.at[0].path, source->files.count > 1 ? " (and those after it)" : "",
                use);
}

int dataset_check(const struct dataset *dataset, const struct graph *graph, bool training, int part,
                  int parts, struct error *err)
{
    const source_list lists[] = {dataset->valid, dataset->train};
    int64_t budget = MOST_CHECKED_AT_START;

    for (int i = 0; i <= training; i++)
        EACH (source, lists[i]) {
            TRY(source_check(&source, graph, part, parts, &budget, err));
            TRY(check_has_targets(&source, graph, i ? "training" : "validation", err));
        }
    return 0;
}
