/* valid_sets.h: the sets that data.valid names, and which of their rows are scored. */
#ifndef APT_DATA_VALID_SETS_H
#define APT_DATA_VALID_SETS_H

#include "data/dataset.h"

/* Refuses what is wrong with data.valid whatever files there are. */
int valid_sets_check_form(struct arena *arena, const struct setting *valid, struct error *err);
/* Sets dataset->valid and its sets, without opening a file. */
int valid_sets_list(struct arena *arena, const struct config *config, struct dataset *dataset,
                    struct error *err);
/* Once the sources are open. Refuses a set in which only some files are multiple choice. */
int valid_sets_check(struct arena *arena, struct dataset *dataset, struct error *err);

source_list valid_set_sources(const struct dataset *dataset, struct valid_set set);

/* A listed row with all its samples, or else one sample. */
struct valid_row {
    struct sample first;
    int samples;
    const struct listed_row *listed; /* or NULL */
};

typedef LIST(struct valid_row) valid_rows;

static inline bool valid_row_is_question(struct valid_row row)
{
    return row.listed && row.listed->characters;
}

/* All the set's rows, or if `most` is not 0, at most that many, evenly spread. */
valid_rows valid_set_rows(struct arena *arena, source_list sources, int64_t most);
/* Their number, over all the sets. */
int64_t valid_sets_count_rows(const struct dataset *dataset, int64_t most);

/* What each validation takes of a set. */
struct set_selection {
    valid_rows rows;
    sample_list samples; /* of those rows */
};

/* One for each set, with the rows of valid_set_rows. */
const struct set_selection *valid_sets_select(struct arena *arena, const struct dataset *dataset,
                                              int64_t most);

#endif
