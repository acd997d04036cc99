/* tally.c: counts of rows, and their notices. */
#include "corpus/tally.h"

void tally_row(struct row_counts *counts, struct row_outcome outcome)
{
    counts->of[outcome.kind]++;
}

void tally_add(struct row_counts *total, const struct row_counts *counts)
{
    for (int kind = 0; kind < ROW_KINDS; kind++)
        total->of[kind] += counts->of[kind];
}

int64_t tally_examples(const struct row_counts *counts)
{
    return counts->of[ROW_COMPLETION] + counts->of[ROW_CHAT];
}

name_list tally_notices(struct arena *arena, const char *place, const struct row_counts *counts)
{
    int64_t skipped = counts->of[ROW_SKIPPED];
    name_list notices = {0};

    if (skipped > 0)
        PUSH(arena, notices,
             arena_printf(arena,
                          "note: %s: skipped %" PRId64 " %s blank, or without text or an answer",
                          place, skipped, skipped == 1 ? "line that is" : "lines that are"));
    return notices;
}
