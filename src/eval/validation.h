/* validation.h: scores each set of the validation data, and all of them together. */
#ifndef APT_EVAL_VALIDATION_H
#define APT_EVAL_VALIDATION_H

#include "data/valid_sets.h"
#include "job/feed.h"

/* Of multiple choice, the loss and the targets are those of the right answers. */
struct set_score {
    const char *name; /* NULL for the whole, and for data without named sets */
    double loss;      /* NaN without targets */
    struct metric_list metrics;
    int64_t targets, pairs;
    int64_t questions, right, right_by_length;
};

struct validation {
    struct set_score whole; /* the sets' means, weighted by their targets, or their pairs */
    struct {
        int count;
        struct set_score at[MOST_VALID_SETS];
    } named;
};

/* A row's samples, as they were scored. */
struct scored_row {
    const char *set;
    struct valid_row row;
    const struct sample_score *scores;
    int choice, choice_by_length; /* of a question */
};

/* One for each set, in the job's arena, so that validations need not allocate them. */
const struct set_selection *validation_select(const struct job *job);

struct validation_request {
    const struct set_selection *selections;
    struct interruption interruption;
    /* If not NULL, it is shown each row, in order. The job's data must have scores_rows. */
    void (*take_row)(const struct scored_row *row);
};

/* Collective; every rank gets the result. False as feed_score is. */
bool validation_run(struct job *job, struct validation_request request,
                    struct validation *validation);

#endif
