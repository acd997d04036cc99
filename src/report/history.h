/* history.h: a run folder read back for drawing, in memory that does not grow with the steps. */
#ifndef APT_REPORT_HISTORY_H
#define APT_REPORT_HISTORY_H

#include <jansson.h>

#include "base/error.h"
#include "base/text.h"

#define RECORD_NAME "run.json"

enum measure {
    MEASURE_LOSS,
    MEASURE_VALID_LOSS,
    MEASURE_VALID_ACCURACY,
    MEASURE_GRAD_NORM,
    MEASURE_LR,
    MEASURE_SPEED,
    MEASURE_STEP_MS,
    MEASURE_REWARD_MARGIN,
    MEASURE_REWARD_ACCURACY,
    MEASURE_VALID_REWARD_ACCURACY,
    MEASURE_BALANCE_LOSS,
    MEASURE_BUSIEST_EXPERT,
    MEASURES
};

enum { MOST_BUCKETS = 512 };

/* Neighbouring points. Their extremes are kept, so that no spike is lost. */
struct history_bucket {
    int64_t first_step, last_step, count;
    double sum, least, most;
};

static inline double bucket_mean(const struct history_bucket *bucket)
{
    return bucket->sum / (double)bucket->count;
}

/* The finite values of one measure. */
struct series {
    struct history_bucket at[MOST_BUCKETS];
    int count;
    int halvings; /* a full bucket has 2^halvings points */
    struct history_bucket all;
    double last;
};

struct history {
    const char *folder;
    struct series series[MEASURES];
    bool has_start_loss;
    double start_loss; /* on the validation data, of the weights that the run loaded */
    double units;      /* tokens or samples, of all the steps */
    json_t *record;    /* NULL if the folder has none; any member may be missing */
    name_list notices;
};

/* The folder needs metrics.jsonl. Damaged rows, or a damaged record, are passed over with a
 * notice. *history starts zeroed, and needs closing even after a failure. */
int history_read(struct arena *arena, const char *folder, struct history *history,
                 struct error *err);
void history_close(struct history *history);

/* The folder's record alone, which the caller releases. */
int history_read_record(struct arena *arena, const char *folder, json_t **record,
                        struct error *err);

#endif
