/* valid_sets.c: a set is a range of the validation data's sources. */
#include "data/valid_sets.h"

/* A name becomes part of a field of metrics.jsonl, and of a tag in TensorBoard. */
static int check_name(const struct setting *set, struct error *err)
{
    size_t length =
        strspn(set->name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");

    if (set->name[length] || length > LONGEST_SET_NAME)
        return FAIL(err, set->loc,
                    "data.valid has a set called \"%.100s\"; a name is up to %d letters, digits, - "
                    "and _",
                    set->name, LONGEST_SET_NAME);
    return 0;
}

static int add_set(struct arena *arena, const struct config *config, const struct setting *setting,
                   const char *name, struct dataset *dataset, struct error *err)
{
    int first = dataset->valid.count;

    TRY(sources_list(arena, setting, config->data.format, &dataset->valid, err));
    PUSH(arena, dataset->valid_sets, (struct valid_set){name, {first, dataset->valid.count}});
    return 0;
}

static bool has_weights(const struct dataset *dataset)
{
    EACH (source, dataset->valid)
        if (source.weight == 0 || source.weight != dataset->valid.at[0].weight)
            return true;
    return false;
}

static bool names_sets(const struct setting *valid)
{
    return valid->type == SETTING_GROUP && !setting_find(valid, "path");
}

int valid_sets_check_form(struct arena *arena, const struct setting *valid, struct error *err)
{
    if (!names_sets(valid))
        return sources_check_form(arena, valid, err);
    if (valid->items.count == 0 || valid->items.count > MOST_VALID_SETS)
        return FAIL(err, valid->loc,
                    "data.valid names %d sets; give from 1 to %d, as in { web = \"a.bin\"; }",
                    valid->items.count, MOST_VALID_SETS);
    EACH (set, valid->items) {
        TRY(check_name(set, err));
        TRY(sources_check_form(arena, set, err));
    }
    return 0;
}

int valid_sets_list(struct arena *arena, const struct config *config, struct dataset *dataset,
                    struct error *err)
{
    const struct setting *valid = config->data.valid;

    TRY(valid_sets_check_form(arena, valid, err));
    if (names_sets(valid)) {
        EACH (set, valid->items)
            TRY(add_set(arena, config, set, set->name, dataset, err));
    } else {
        TRY(add_set(arena, config, valid, NULL, dataset, err));
    }
    if (has_weights(dataset))
        PUSH(arena, dataset->notices,
             "warning: the weights in data.valid have no effect, as validation counts each sample "
             "once");
    return 0;
}

source_list valid_set_sources(const struct dataset *dataset, struct valid_set set)
{
    return (source_list){.at = dataset->valid.at + set.sources.begin,
                         .count = (int)range_size(set.sources)};
}

static int check_file(struct arena *arena, const struct data_file *file,
                      const struct data_file *first, name_list *notices, struct error *err)
{
    if (file->has_questions != first->has_questions)
        return FAIL(err, file->named_at,
                    "only one of %s and %s is multiple choice; give each a set of its own, as in "
                    "valid = { a = A; b = B; }",
                    first->path, file->path);
    if (file->has_unread_choices)
        PUSH(arena, *notices,
             arena_printf(arena,
                          "warning: %s has choices and an answer, but is not scored as multiple "
                          "choice, as data.columns, data.field or another key gives its rows "
                          "another shape; to set a run's own aside, give -s data.columns={}",
                          file->path));
    if (file->cut_prompts > 0)
        PUSH(arena, *notices,
             arena_printf(arena,
                          "warning: %s: %" PRId64
                          " questions are longer than data.seq_len, and lose their prompt's start",
                          file->path, file->cut_prompts));
    return 0;
}

int valid_sets_check(struct arena *arena, struct dataset *dataset, struct error *err)
{
    EACH (set, dataset->valid_sets) {
        source_list sources = valid_set_sources(dataset, set);

        EACH (source, sources)
            EACH (file, source.files)
                TRY(check_file(arena, &file, sources.at->files.at, &dataset->notices, err));
    }
    return 0;
}

static int64_t rows_of(const struct source *source)
{
    return source->listed.count ? source->listed.count : source_samples(source);
}

static int64_t count_rows(source_list sources, int64_t most)
{
    int64_t all = 0;

    EACH (source, sources)
        all += rows_of(&source);
    return most ? MIN(most, all) : all;
}

static struct valid_row row_at(const struct source *source, int64_t index)
{
    if (!source->listed.count)
        return (struct valid_row){.first = {source, index}, .samples = 1};

    const struct listed_row *listed = &source->listed.at[index];
    return (struct valid_row){.first = {source, listed->units.begin - source->units.begin},
                              .samples = (int)range_size(listed->units),
                              .listed = listed};
}

valid_rows valid_set_rows(struct arena *arena, source_list sources, int64_t most)
{
    int64_t all = count_rows(sources, 0), count = count_rows(sources, most), before = 0;
    const struct source *source = sources.at;
    valid_rows rows = {0};

    for (int64_t i = 0; i < count; i++) {
        int64_t chosen = i * (all / count) + i * (all % count) / count;

        while (chosen - before >= rows_of(source))
            before += rows_of(source++);
        PUSH(arena, rows, row_at(source, chosen - before));
    }
    return rows;
}

int64_t valid_sets_count_rows(const struct dataset *dataset, int64_t most)
{
    int64_t count = 0;

    EACH (set, dataset->valid_sets)
        count += count_rows(valid_set_sources(dataset, set), most);
    return count;
}

const struct set_selection *valid_sets_select(struct arena *arena, const struct dataset *dataset,
                                              int64_t most)
{
    struct set_selection *all = NEW_ARRAY(arena, struct set_selection, dataset->valid_sets.count);

    EACH (set, dataset->valid_sets) {
        struct set_selection *own = &all[set_index];

        own->rows = valid_set_rows(arena, valid_set_sources(dataset, set), most);
        EACH (row, own->rows)
            for (int i = 0; i < row.samples; i++)
                PUSH(arena, own->samples, (struct sample){row.first.source, row.first.index + i});
    }
    return all;
}
