/* dataset.c: lists the sources that the settings name, and opens them step by step. */
#include "data/dataset.h"

#include "data/dataset_steps.h"
#include "data/phases.h"
#include "data/valid_sets.h"
#include "os/file.h"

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

/* Tells each stream which token ends a document. Without data.train, as in eval, the key is no
 * mistake even if nothing is a stream: it may be meant for the training data. */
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
    TRY(dataset_review(arena, config, dataset, err));
    dataset_set_mix(arena, dataset, dataset_first_mix(arena, dataset));

    dataset->spec.vocab = tokenizer_size(&dataset->tokenizer);
    if (tensors)
        return dataset_tensor_spec(arena, config, files, &dataset->spec, err);
    dataset->spec = dataset_token_spec(arena, config, &dataset->tokenizer);
    dataset_add_lengths(dataset, &dataset->spec);
    return 0;
}

/* Whether some may hold examples, and all the text is tokenized in a few seconds. */
static bool has_few_rows(file_list files)
{
    const int64_t most_bytes = 32 * MIB, compression = 4;
    bool has_rows = false;
    int64_t bytes = 0;

    EACH (file, files) {
        bool is_compressed = *compression_ending(file->path) || file->format == FORMAT_PARQUET;

        if (starts_with(file->path, "hf://")) /* plan downloads no data */
            return false;
        has_rows |= format_has_rows(file->format);
        if (format_is_text(file->format))
            bytes += path_stamp(file->path).bytes * (is_compressed ? compression : 1);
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
    dataset->spec = dataset_token_spec(arena, config, &dataset->tokenizer);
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
