/* source_count.c: the lengths and the targets of a source's examples. */
#include "sources/source_read.h"

static void count_row(const struct source *source, const struct example *examples,
                      struct cut_counts *cuts)
{
    int64_t lost = 0, positions = 0;

    for (int e = 0; e < source_examples(source); e++) {
        int64_t kept = MIN(examples[e].length, source->seq_len + 1);

        lost += examples[e].length - kept;
        cuts->unanswered += examples[e].first_target >= kept;
        positions += kept - 1;
        cuts->answered += MAX(kept - examples[e].first_target, 0);
    }
    cuts->shortest = cuts->positions ? MIN(cuts->shortest, positions) : positions;
    cuts->longest = MAX(cuts->longest, positions);
    cuts->positions += positions;
    cuts->rows += lost > 0;
    cuts->tokens += lost;
}

static int count_file_cuts(struct reader *reader, const struct source *source,
                           const struct data_file *file, struct cut_counts *cuts, struct error *err)
{
    enum { RUN = CHUNK / 8 };
    struct range rows = units_in_use(source, file);
    int64_t per_row = source_examples(source);
    struct example run[2 * RUN];

    for (int64_t at = rows.begin; at < rows.end; at += RUN) {
        int64_t count = MIN(RUN, rows.end - at);

        TRY(read_examples(reader, file, at * per_row, count * per_row, run, err));
        for (int64_t i = 0; i < count; i++)
            count_row(source, &run[i * per_row], cuts);
    }
    return 0;
}

int source_count_cuts(const struct source *source, struct cut_counts *cuts, struct error *err)
{
    struct reader reader = {.file = NULL};
    int status = 0;

    *cuts = (struct cut_counts){0};
    for (int i = 0; status == 0 && source->kind == SOURCE_EXAMPLES && i < source->files.count; i++)
        status = count_file_cuts(&reader, source, &source->files.at[i], cuts, err);
    return reader_finish(&reader, status, err);
}

static int add_targets(struct reader *reader, const struct source *source, int64_t sample,
                       int64_t *targets, struct error *err)
{
    const struct data_input input = {.role = INPUT_TARGETS};
    int32_t ids[CHUNK];
    int64_t length;

    TRY(source_length(reader, source, sample, &length, err));
    for (int64_t at = 0; at < length; at += CHUNK) {
        const struct box box = {.ndims = 2, .at = {{0, 1}, {at, MIN(at + CHUNK, length)}}};

        TRY(source_read(reader, source, sample, &input, box, ids, err));
        for (int64_t i = 0; i < range_size(box.at[1]); i++)
            *targets += ids[i] >= 0;
    }
    return 0;
}

int source_count_targets(const struct source *source, int64_t count, double *targets,
                         struct error *err)
{
    struct reader reader = {.file = NULL};
    int64_t all = source_samples(source), found = 0;
    int status = 0;

    for (int64_t i = 0; status == 0 && i < count; i++)
        status = add_targets(&reader, source, i * all / count, &found, err);
    *targets = (double)found * ((double)all / (double)count);
    return reader_finish(&reader, status, err);
}
