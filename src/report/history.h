/* history.h: a run folder read back for drawing, in memory that does not grow with its metrics. */
#ifndef APT_REPORT_HISTORY_H
#define APT_REPORT_HISTORY_H

#include <jansson.h>

#include "base/error.h"
#include "base/text.h"

#define RECORD_NAME "run.json"
#define RECORD_PARENT "parent" /* a branch's member of it: that run's folder, and the step */

enum measure {
    MEASURE_LOSS,
    MEASURE_VALID_LOSS,
    MEASURE_VALID_ACCURACY,
    MEASURE_GRAD_NORM,
    MEASURE_LR,
    MEASURE_SPEED,
    MEASURE_LOSS_SCALE,
    MEASURE_REWARD_MARGIN,
    MEASURE_REWARD_ACCURACY,
    MEASURE_VALID_REWARD_ACCURACY,
    MEASURE_BALANCE_LOSS,
    MEASURE_BUSIEST_EXPERT,
    MEASURES
};

enum { MOST_BUCKETS = 512 };

/* On training steps. */
struct spent {
    double units; /* tokens or samples */
    double seconds;
};

static inline struct spent spent_sum(struct spent a, struct spent b)
{
    return (struct spent){a.units + b.units, a.seconds + b.seconds};
}

/* Neighbouring points. Their extremes are kept, so that no spike is lost. */
struct history_bucket {
    int64_t first_step, last_step, count;
    double sum, least, most;
    struct spent spent; /* by the end of each point's step, added up */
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

struct named_series {
    const char *name;
    struct series *series;
};

struct history {
    const char *folder;
    struct series series[MEASURES];
    LIST(struct named_series) sets; /* the losses of named validation sets */
    bool has_start_loss;
    double start_loss; /* on the validation data, of the weights that the run loaded */
    int64_t last_step;
    struct spent spent;
    json_t *record;      /* NULL if the folder has none; any member may be missing */
    json_t *completions; /* for each prompt, its rows of completions.jsonl */
    name_list notices;

    /* Of a branch, as lineage_read finds them. */
    const struct history *parent;
    int64_t branch_step;
    struct spent before; /* by the runs that it comes from */
};

/* The folder needs metrics.jsonl. Damaged rows, or a damaged record, are passed over with a
 * notice. *history starts zeroed, and needs closing even after a failure. */
int history_read(struct arena *arena, const char *folder, struct history *history,
                 struct error *err);
void history_close(struct history *history);
/* NULL if the run has no loss of that set. */
const struct series *history_set(const struct history *history, const char *name);

/* What the folder's own rows had spent by the end of that step, which they must have. */
int history_spent_by(struct arena *arena, const char *folder, int64_t step, struct spent *spent,
                     struct error *err);

/* The folder's record alone, which the caller releases. */
int history_read_record(struct arena *arena, const char *folder, json_t **record,
                        struct error *err);

#endif
