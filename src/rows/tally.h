/* tally.h: what is counted while rows are tokenized, and how the user is told. */
#ifndef APT_ROWS_TALLY_H
#define APT_ROWS_TALLY_H

#include "base/text.h"

enum row_kind { ROW_SKIPPED, ROW_DOCUMENT, ROW_COMPLETION, ROW_CHAT, ROW_KINDS };

/* Ways in which a row is not trained on just as it was written. tally.c says each in words. */
enum remark {
    REMARK_REASONING_LEFT_OUT,
    REMARK_CALL_LEFT_OUT,
    REMARK_TOOL_LEFT_OUT,
    REMARK_TEXT_LEFT_OUT,
    REMARK_ANSWER_UNMARKED,
    REMARK_ANSWER_UNENDED,
    REMARK_TOKEN_DOUBLED,
    REMARK_NULL_ARGUMENT,
    REMARK_LABELLED_BAD,
    REMARK_SECOND_SHAPE,
    REMARK_KEY_UNREAD,
    REMARK_MASK_UNREAD,
    REMARK_ROLE_MISSPELLED,
    REMARK_PAIR_UNUSED,
    REMARK_PAIR_UNPROMPTED,
    REMARK_PAIR_PROMPT_UNREAD,
    REMARK_PAIR_ALIKE,
    REMARK_PAIR_TOO_LONG,
    REMARK_PAIR_STRAY_QUESTION,
    REMARKS
};

struct row_outcome {
    enum row_kind kind;
    unsigned remarks; /* a bit for each */
    unsigned columns; /* a bit for each member of data.columns that the row has */
    int chosen_ids;   /* of a pair: how many of its ids are its first example's; else 0 */
};

static inline void remark(struct row_outcome *outcome, enum remark which)
{
    outcome->remarks |= 1U << which;
}

struct row_counts {
    int64_t of[ROW_KINDS]; /* a text file is one document */
    int64_t pairs;         /* of those rows; each gives two examples */
    int64_t remarked[REMARKS];
    uint64_t columns; /* that any row has */
};

void tally_row(struct row_counts *counts, struct row_outcome outcome);
void tally_add(struct row_counts *total, const struct row_counts *counts);
int64_t tally_examples(const struct row_counts *counts); /* rows of those, and of pairs */

/* The lines to show for the rows of `place`. */
name_list tally_notices(struct arena *arena, const char *place, const struct row_counts *counts);
/* The same in one line, for a refusal. */
const char *tally_causes(struct arena *arena, const struct row_counts *counts);

#endif
