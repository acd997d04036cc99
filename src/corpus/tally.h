/* tally.h: what is counted while rows are tokenized, and how the user is told. */
#ifndef APT_CORPUS_TALLY_H
#define APT_CORPUS_TALLY_H

#include "base/text.h"

enum row_kind { ROW_SKIPPED, ROW_DOCUMENT, ROW_COMPLETION, ROW_CHAT, ROW_KINDS };

struct row_outcome {
    enum row_kind kind;
};

struct row_counts {
    int64_t of[ROW_KINDS]; /* a text file is one document */
};

void tally_row(struct row_counts *counts, struct row_outcome outcome);
void tally_add(struct row_counts *total, const struct row_counts *counts);
int64_t tally_examples(const struct row_counts *counts);

/* The lines to show for the rows of `place`. */
name_list tally_notices(struct arena *arena, const char *place, const struct row_counts *counts);

#endif
