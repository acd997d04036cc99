/* history.c: rows are flat, so they are searched for their fields; parsing each as JSON would take
 * several times as long. */
#include "report/history.h"

#include <math.h>
#include <stdlib.h>

#include "os/file.h"
#include "report/completions.h"
#include "report/rows.h"

#define SET_FIELD "\"valid_loss/"

enum { LARGEST_RECORD = 64 * MIB, MOST_SETS = 256 };

static const char *const fields[MEASURES] = {
    [MEASURE_LOSS] = "\"loss\":",
    [MEASURE_VALID_LOSS] = "\"valid_loss\":",
    [MEASURE_VALID_ACCURACY] = "\"valid_accuracy\":",
    [MEASURE_GRAD_NORM] = "\"grad_norm\":",
    [MEASURE_LR] = "\"lr\":",
    [MEASURE_SPEED] = "\"tokens_per_s\":",
    [MEASURE_LOSS_SCALE] = "\"loss_scale\":",
    [MEASURE_REWARD_MARGIN] = "\"reward_margin\":",
    [MEASURE_REWARD_ACCURACY] = "\"reward_accuracy\":",
    [MEASURE_VALID_REWARD_ACCURACY] = "\"valid_reward_accuracy\":",
    [MEASURE_BALANCE_LOSS] = "\"balance_loss\":",
    [MEASURE_BUSIEST_EXPERT] = "\"busiest_expert\":",
};

static struct history_bucket merged(struct history_bucket a, struct history_bucket b)
{
    if (a.count == 0)
        return b;
    return (struct history_bucket){.first_step = MIN(a.first_step, b.first_step),
                                   .last_step = MAX(a.last_step, b.last_step),
                                   .count = a.count + b.count,
                                   .sum = a.sum + b.sum,
                                   .least = MIN(a.least, b.least),
                                   .most = MAX(a.most, b.most),
                                   .spent = spent_sum(a.spent, b.spent)};
}

static void series_add(struct series *series, int64_t step, struct spent spent, double value)
{
    struct history_bucket point = {.first_step = step,
                                   .last_step = step,
                                   .count = 1,
                                   .sum = value,
                                   .least = value,
                                   .most = value,
                                   .spent = spent};

    series->all = merged(series->all, point);
    series->last = value;
    if (series->count > 0 && series->at[series->count - 1].count < (int64_t)1 << series->halvings) {
        series->at[series->count - 1] = merged(series->at[series->count - 1], point);
        return;
    }
    if (series->count == MOST_BUCKETS) {
        for (int i = 0; i < MOST_BUCKETS; i += 2)
            series->at[i / 2] = merged(series->at[i], series->at[i + 1]);
        series->count /= 2;
        series->halvings++;
    }
    series->at[series->count++] = point;
}

/* False if it is absent or null, or too large for sums of it to stay finite. */
static bool read_field(const char *row, const char *field, double *value)
{
    const char *at = strstr(row, field);
    char *end;

    if (!at)
        return false;
    at += strlen(field);
    *value = strtod(at, &end);
    return end != at && fabs(*value) < 1e100;
}

/* Adds what the row's step took. False if it is no step's row. */
static bool read_step(const char *row, int64_t *step, struct spent *spent)
{
    double number, ms, speed;

    if (!strchr(row, '}') || !read_field(row, "\"step\":", &number) || number < 0 || number > 1e15)
        return false;
    *step = (int64_t)number;
    if (!read_field(row, "\"step_ms\":", &ms) || ms < 0)
        return true;
    spent->seconds += ms / 1e3;
    if (read_field(row, fields[MEASURE_SPEED], &speed) && speed > 0)
        spent->units += speed * ms / 1e3;
    return true;
}

static struct series *find_set(const struct history *history, const char *name, size_t length)
{
    EACH (set, history->sets)
        if (strncmp(set.name, name, length) == 0 && !set.name[length])
            return set.series;
    return NULL;
}

const struct series *history_set(const struct history *history, const char *name)
{
    return find_set(history, name, strlen(name));
}

/* False if the row has more sets than any run could. */
static bool add_sets(struct arena *arena, struct history *history, const char *row, int64_t step)
{
    for (const char *name = row; (name = strstr(name, SET_FIELD));) {
        name += strlen(SET_FIELD);

        size_t length = strcspn(name, "\"");
        struct series *series = find_set(history, name, length);
        double value;
        if (!read_field(name, "\":", &value))
            continue;
        if (!series && history->sets.count == MOST_SETS)
            return false;
        if (!series) {
            series = NEW(arena, struct series);
            PUSH(arena, history->sets,
                 (struct named_series){arena_printf(arena, "%.*s", (int)length, name), series});
        }
        series_add(series, step, history->spent, value);
    }
    return true;
}

static bool add_row(struct arena *arena, struct history *history, const char *row)
{
    int64_t step;
    double value;

    if (!read_step(row, &step, &history->spent))
        return false;
    history->last_step = MAX(history->last_step, step);
    for (int measure = 0; measure < MEASURES; measure++)
        if (read_field(row, fields[measure], &value))
            series_add(&history->series[measure], step, history->spent, value);
    if (step == 1)
        history->has_start_loss = read_field(row, "\"start_valid_loss\":", &history->start_loss);
    return add_sets(arena, history, row, step);
}

/* A last row without its newline is still being written. */
static int read_metrics(struct arena *arena, const char *path, struct history *history,
                        struct error *err)
{
    int64_t damaged = 0, first_damaged = 0;
    struct line_reader reader;

    TRY(rows_open(path, &reader, err));
    while (rows_next(&reader))
        if (!add_row(arena, history, reader.row) && reader.is_whole && damaged++ == 0)
            first_damaged = reader.number;

    int status = rows_close(&reader, err);
    if (damaged)
        PUSH(arena, history->notices,
             arena_printf(arena, "%s:%" PRId64 ": this is no step's row; %" PRId64 " such left out",
                          path, first_damaged, damaged));
    return status;
}

int history_spent_by(struct arena *arena, const char *folder, int64_t step, struct spent *spent,
                     struct error *err)
{
    struct line_reader reader;
    struct spent so_far = {0};
    int64_t reached = -1;

    TRY(rows_open(path_join(arena, folder, "metrics.jsonl"), &reader, err));
    while (reached < step && rows_next(&reader))
        read_step(reader.row, &reached, &so_far);
    TRY(rows_close(&reader, err));
    if (reached != step)
        return FAIL(err, IN_FILE(folder), "its metrics have no step %" PRId64, step);
    *spent = so_far;
    return 0;
}

int history_read_record(struct arena *arena, const char *folder, json_t **record, struct error *err)
{
    const char *path = path_join(arena, folder, RECORD_NAME);
    json_error_t problem;
    char *text;

    TRY(file_read_at_most(arena, path, NOWHERE, LARGEST_RECORD, &text, NULL, err));
    *record = json_loads(text, JSON_ALLOW_NUL, &problem);
    return *record ? 0 : FAIL(err, ((struct loc){path, problem.line}), "%s", problem.text);
}

int history_read(struct arena *arena, const char *folder, struct history *history,
                 struct error *err)
{
    const char *metrics = path_join(arena, folder, "metrics.jsonl");
    const char *record = path_join(arena, folder, RECORD_NAME);

    history->folder = folder;
    if (!path_exists(metrics))
        return FAIL(err, IN_FILE(folder), "%s; give a run folder, such as runs/NAME",
                    path_is_folder(folder) ? "there is no metrics.jsonl in it"
                                           : "there is no such folder");
    if (path_exists(record) && history_read_record(arena, folder, &history->record, err) != 0)
        PUSH(arena, history->notices,
             arena_printf(arena, "%s; only the metrics are drawn", err->message));
    if (completions_read(arena, folder, &history->completions, err) != 0)
        PUSH(arena, history->notices,
             arena_printf(arena, "%s; some completions are not shown", err->message));
    return read_metrics(arena, metrics, history, err);
}

void history_close(struct history *history)
{
    json_decref(history->record);
    json_decref(history->completions);
    history->record = history->completions = NULL;
}
