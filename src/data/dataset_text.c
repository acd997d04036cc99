/* dataset_text.c: puts the dataset's text through the tokenizer, and tells what came of it. */
#include "data/dataset_steps.h"

#include <omp.h>

#include "corpus/corpus.h"
#include "os/file.h"

const struct data_file *first_with_format(file_list files, enum data_format format, bool wanted)
{
    EACH (file, files)
        if ((file->format == format) == wanted)
            return file;
    return NULL;
}

int dataset_open_corpus(struct arena *arena, const struct config *config, file_list files,
                        const struct tokenizer *tokenizer, struct data_progress *progress,
                        struct corpus *corpus, struct error *err)
{
    bool is_paired = config->objective.type == OBJECTIVE_DPO;
    const char *field = NULL;
    column_list columns = {0};
    int64_t bytes = 0;

    if (config->data.field && !is_paired)
        TRY(setting_text(config->data.field, &field, err));
    if (field && !*field)
        return FAIL(err, config->data.field->loc, "data.field is empty; name a key of the rows");
    if (field && config->data.columns)
        return FAIL(err, config->data.columns->loc,
                    "data.columns has no effect beside data.field, which makes every row a "
                    "document; remove one");
    if (config->data.columns)
        TRY(columns_read(arena, config->data.columns, &columns, err));
    EACH (file, files)
        if (format_is_text(file->format))
            bytes += path_stamp(file->path).bytes;
    progress->done = 0;
    progress->total = (1 + TOKENIZING_WORK) * bytes;
    *corpus = (struct corpus){.recipe = recipe_make(arena, tokenizer, field, true),
                              .threads = config->train.threads ? (int)config->train.threads
                                                               : omp_get_max_threads(),
                              .progress = progress};
    corpus->recipe.columns = columns;
    corpus->recipe.pair_length = is_paired ? config->data.seq_len : 0;
    return 0;
}

static void note_tokenizing(struct arena *arena, file_list files, name_list *notices)
{
    const struct data_file *remarked = NULL, *built = NULL;
    struct row_counts counts = {0};
    int64_t tokens = 0;
    bool several = false;

    EACH (file, files) {
        const struct cache_header *header = &file->cached.header;

        tally_add(&counts, &header->rows);
        if (tally_notices(arena, file->path, &header->rows).count > 0) {
            several = remarked != NULL;
            remarked = remarked ? remarked : file;
        }
        if (file->format != FORMAT_TENSORS && file->layout.count == 0)
            PUSH(arena, *notices, arena_printf(arena, "warning: %s gives no tokens", file->path));
        if (file->cached.is_new) {
            built = file;
            tokens += header->tokens;
        }
    }
    if (built)
        PUSH(arena, *notices,
             arena_printf(arena, "tokenized the text into %" PRId64 " tokens, which are kept in %s",
                          tokens, path_folder(arena, built->cached.path)));
    if (!remarked)
        return;

    name_list told = tally_notices(
        arena, arena_printf(arena, "%s%s", remarked->path, several ? " and others" : ""), &counts);
    EACH (notice, told)
        PUSH(arena, *notices, notice);
}

/* Notices are shown only for data that can be used, so the refusal has to say why. */
static int check_not_all_skipped(struct arena *arena, const struct source *source,
                                 struct error *err)
{
    struct row_counts counts = {0};

    EACH (file, source->files)
        tally_add(&counts, &file.cached.header.rows);
    if (range_size(source->units) > 0 || counts.of[ROW_SKIPPED] == 0)
        return 0;
    return FAIL(err, IN_FILE(source->files.at[0].path), "no row can be used: %s",
                tally_causes(arena, &counts));
}

/* Refuses keys that no file has a use for. Without data.train, as in eval, they may be meant for
 * the training data, and pass. */
static int check_keys_in_use(const struct config *config, file_list files, column_list columns,
                             struct error *err)
{
    bool has_chat = false, has_rows = false;
    uint64_t present = 0;

    EACH (file, files) {
        has_chat |= file->cached.header.rows.of[ROW_CHAT] > 0;
        has_rows |= format_has_rows(file->format);
        present |= file->cached.header.rows.columns;
    }
    EACH (column, columns)
        if (config->data.train && !(present >> column_index & 1))
            return FAIL(err, column.loc,
                        "data.columns names \"%s\" for %s, and no row has that key", column.theirs,
                        column.ours);
    if (config->data.train && config->data.field && !has_rows)
        return FAIL(err, config->data.field->loc,
                    "data.field has no effect, as no data has rows; remove it");
    if (config->data.train && config->data.template && !has_chat)
        return FAIL(err, config->data.template->loc,
                    "data.template has no effect, as no row is read as chat messages; remove it");
    return 0;
}

int dataset_open_sources(struct arena *arena, const struct config *config, file_list files,
                         int64_t seq_len, struct data_progress *progress, struct dataset *dataset,
                         struct error *err)
{
    const source_list lists[] = {dataset->train, dataset->valid};
    struct corpus corpus;
    int status = 0;

    TRY(dataset_open_corpus(arena, config, files, &dataset->tokenizer, progress, &corpus, err));
    for (int i = 0; i < COUNT(lists); i++)
        for (int k = 0; status == 0 && k < lists[i].count; k++)
            status = source_open(arena, &lists[i].at[k], seq_len, &corpus, err);
    corpus_close(&corpus);
    TRY(status);
    note_tokenizing(arena, files, &dataset->notices);
    for (int i = 0; i < COUNT(lists); i++)
        EACH (source, lists[i])
            TRY(check_not_all_skipped(arena, &source, err));
    return check_keys_in_use(config, files, corpus.recipe.columns, err);
}

bool dataset_has_chats(const struct dataset *dataset)
{
    EACH (source, dataset->train)
        EACH (file, source.files)
            if (file.cached.header.rows.of[ROW_CHAT] > 0)
                return true;
    return false;
}
