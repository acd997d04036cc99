/* metrics.h: metrics.jsonl, which has each step once, also after a crash and a resume.
 * The same figures go to TensorBoard. */
#ifndef APT_REPORT_METRICS_H
#define APT_REPORT_METRICS_H

#include "config/config.h"
#include "report/events.h"

enum { MOST_METRICS = 16 };

/* The graph's outputs other than the loss. Each is written as NAME, or as valid_NAME. */
struct metric_list {
    int count;
    struct metric {
        const char *name;
        double value;
    } at[MOST_METRICS];
};

/* The named validation sets' losses. Each is written as valid_loss/NAME. */
struct set_losses {
    int count;
    struct metric at[MOST_VALID_SETS];
};

struct step_metrics {
    int64_t step;
    double loss, grad_norm, lr, step_ms, tokens_per_s;
    bool validated;
    double valid_loss;
    bool has_start_loss; /* only the first step of a run that loaded weights */
    double start_valid_loss;
    double loss_scale; /* 0 without fp16 */
    bool skipped;
    struct metric_list metrics, valid_metrics;
    struct set_losses valid_sets, start_sets;
};

struct metrics {
    const char *path;
    int fd;
    struct events events;
    int64_t last_row; /* its offset, as the file was opened */
};

/* Opens the run's file to append, dropping any rows after `last_step` and any torn one. */
int metrics_open(struct arena *arena, const char *run, int64_t last_step, struct metrics *metrics,
                 struct error *err);
int metrics_append(struct metrics *metrics, const struct step_metrics *step, struct error *err);
/* Before any append: gives the last row, if it is that step's, a validation that a stop put off. */
int metrics_add_validation(struct metrics *metrics, const struct step_metrics *step,
                           struct error *err);
/* Comes before a checkpoint, so that one never has steps that the file lacks. */
int metrics_sync(const struct metrics *metrics, struct error *err);
void metrics_close(struct metrics *metrics);

#endif
