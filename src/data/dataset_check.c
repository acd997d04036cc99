/* dataset_check.c: looks into the open sources, for what would fail or be lost in training. */
#include "data/dataset_steps.h"

#include "readers/text_file.h"

/* Bytes for each rank, which take some seconds. */
static const int64_t MOST_CHECKED_AT_START = 4 * GIB;

static int check_not_empty(const struct source *source, const char *use, struct error *err)
{
    const struct data_file *first = source->files.at;

    if (source_samples(source) > 0)
        return 0;
    if (source->kind != SOURCE_STREAM)
        return FAIL(err, first->named_at,
                    "%s gives 0 rows for %s; add rows, or change data.holdout", first->path, use);
    return FAIL(err, first->named_at,
                "%s gives %" PRId64 " tokens for %s, and one sample takes %" PRId64
                "; add data, or change data.seq_len or data.holdout",
                first->path, range_size(source->units), use, source->seq_len + 1);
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

/* Notepad saves chats.jsonl as chats.jsonl.txt. A fault in reading has been told already. */
static void warn_if_misnamed(struct arena *arena, const struct data_file *file, name_list *notices)
{
    struct text_file text;
    struct error told;

    if (text_file_open(file->path, file->named_at, FORMAT_TEXT, &text, &told) == 0 &&
        looks_like_json(text_file_window(&text)))
        PUSH(arena, *notices,
             arena_printf(arena,
                          "warning: %s looks like JSON, and is learned as plain text; end its name "
                          "in .jsonl, or set data.format to \"text\" if that is meant",
                          file->path));
    text_file_close(&text);
}

int dataset_review(struct arena *arena, const struct config *config, struct dataset *dataset,
                   struct error *err)
{
    TRY(review_sources(arena, dataset->train, "training", &dataset->notices, err));
    TRY(review_sources(arena, dataset->valid, "validation", &dataset->notices, err));
    EACH (source, dataset->train)
        if (config->data.document_mask && source.kind == SOURCE_STREAM)
            TRY(warn_if_undivided(arena, &source, &dataset->notices, err));
    EACH (source, dataset->train)
        if (config->data.format == FORMAT_AUTO && source.files.at->format == FORMAT_TEXT)
            warn_if_misnamed(arena, source.files.at, &dataset->notices);
    return 0;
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
