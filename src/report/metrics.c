/* metrics.c: one JSON object for each step, written with one call. */
#include "report/metrics.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "os/file.h"
#include "report/rows.h"

#define VALID_PREFIX "valid_"

/* The length of the leading whole rows whose steps are at most last_step, and where the
 * last of them starts. A power cut may leave rubbish after the last row. */
static int bytes_to_keep(struct metrics *metrics, int64_t last_step, int64_t *kept,
                         struct error *err)
{
    struct line_reader reader;
    int64_t step = 0;

    *kept = 0;
    TRY(rows_open(metrics->path, &reader, err));
    while (step < last_step && rows_next(&reader) && reader.is_whole) {
        json_t *row = json_loads(reader.row, 0, NULL);

        step = json_integer_value(json_object_get(row, "step"));
        json_decref(row);
        if (step > 0 && step <= last_step) {
            metrics->last_row = reader.bytes.begin;
            *kept = reader.bytes.end;
        }
    }
    return rows_close(&reader, err);
}

int metrics_open(struct arena *arena, const char *run, int64_t last_step, struct metrics *metrics,
                 struct error *err)
{
    int64_t kept;

    metrics->path = path_join(arena, run, "metrics.jsonl");
    metrics->fd = open(metrics->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
    if (metrics->fd < 0)
        return FAIL(err, IN_FILE(metrics->path), "cannot write: %s", strerror(errno));
    TRY(bytes_to_keep(metrics, last_step, &kept, err));
    if (ftruncate(metrics->fd, kept) != 0)
        return FAIL(err, IN_FILE(metrics->path), "cannot write: %s", strerror(errno));
    return events_open(arena, run, last_step, &metrics->events, err);
}

/* A number of a step, under its name in the row and its tag in TensorBoard. */
struct figure {
    struct label field, tag;
    double value;
};

enum { MOST_FIGURES = 8 + 2 * MOST_METRICS + 2 * MOST_VALID_SETS };

struct figures {
    int count;
    struct figure at[MOST_FIGURES];
};

static void add_figure(struct figures *figures, const char *prefix, const char *group,
                       const char *name, double value)
{
    struct figure *figure = &figures->at[figures->count++];

    snprintf(figure->field.text, sizeof figure->field.text, "%s%s", prefix, name);
    snprintf(figure->tag.text, sizeof figure->tag.text, "%s/%s", group, name);
    figure->value = value;
}

static void add_outputs(struct figures *figures, const char *prefix, const char *group, double loss,
                        struct metric_list metrics)
{
    add_figure(figures, prefix, group, "loss", loss);
    EACH (metric, metrics)
        add_figure(figures, prefix, group, metric.name, metric.value);
}

static void add_sets(struct figures *figures, const char *prefix, const char *group,
                     struct set_losses sets)
{
    EACH (set, sets)
        add_figure(figures, prefix, group, set.name, set.value);
}

static void add_validation(struct figures *figures, const struct step_metrics *step)
{
    add_outputs(figures, VALID_PREFIX, "valid", step->valid_loss, step->valid_metrics);
    add_sets(figures, VALID_PREFIX "loss/", "valid/loss", step->valid_sets);
}

static void list_figures(struct figures *figures, const struct step_metrics *step)
{
    add_outputs(figures, "", "train", step->loss, step->metrics);
    add_figure(figures, "", "train", "grad_norm", step->grad_norm);
    add_figure(figures, "", "train", "lr", step->lr);
    add_figure(figures, "", "speed", "step_ms", round(step->step_ms * 1e3) / 1e3);
    add_figure(figures, "", "speed", "tokens_per_s", round(step->tokens_per_s * 10) / 10);
    if (step->has_start_loss)
        figures->at[figures->count++] = (struct figure){.field = {"start_valid_loss"},
                                                        .tag = {"valid/start_loss"},
                                                        .value = step->start_valid_loss};
    add_sets(figures, "start_valid_loss/", "valid/start_loss", step->start_sets);
    if (step->validated)
        add_validation(figures, step);
    if (step->loss_scale > 0)
        add_figure(figures, "", "train", "loss_scale", step->loss_scale);
}

static int append_events(struct events *events, int64_t step, const struct figures *figures,
                         struct error *err)
{
    struct scalar scalars[MOST_FIGURES];

    for (int i = 0; i < figures->count; i++)
        scalars[i] = (struct scalar){.tag = figures->at[i].tag.text, .value = figures->at[i].value};
    return events_append(events, step, scalars, figures->count, err);
}

/* A name, a number of at most 24 characters, and their punctuation, for each field. */
enum { LONGEST_ROW = (MOST_FIGURES + 2) * (sizeof(struct label) + 32) };

struct row_text {
    char text[2 * LONGEST_ROW]; /* so that any row that was read has room for a validation */
    size_t length;
};

static void add_field(struct row_text *row, const char *name, const char *value)
{
    row->length += (size_t)snprintf(row->text + row->length, sizeof row->text - row->length,
                                    "%s\"%s\": %s", row->length ? ", " : "{", name, value);
}

static void add_fields(struct row_text *row, const struct figures *figures)
{
    for (int i = 0; i < figures->count; i++)
        add_field(row, figures->at[i].field.text, format_json_real(figures->at[i].value).text);
}

int metrics_append(struct metrics *metrics, const struct step_metrics *step, struct error *err)
{
    struct figures figures = {0};
    struct row_text row = {0};

    list_figures(&figures, step);
    add_field(&row, "step", format_real((double)step->step).text);
    add_fields(&row, &figures);
    if (step->loss_scale > 0 || step->skipped)
        add_field(&row, "skipped", step->skipped ? "true" : "false");
    row.text[row.length++] = '}';
    row.text[row.length++] = '\n';
    TRY(file_write_all(metrics->fd, metrics->path, row.text, (int64_t)row.length, err));
    return append_events(&metrics->events, step->step, &figures, err);
}

/* Puts a validation last, in place of any earlier one. Spaces keep the row from getting shorter. */
static void set_validation(struct row_text *row, const struct figures *validation)
{
    size_t old_length = row->length;

    for (char *field; (field = strstr(row->text, ", \"" VALID_PREFIX));) {
        const char *next = field + 1 + strcspn(field + 1, ",}");

        memmove(field, next, strlen(next) + 1);
    }
    row->length = strcspn(row->text, "}");
    add_fields(row, validation);
    row->text[row->length++] = '}';
    while (row->length + 1 < old_length)
        row->text[row->length++] = ' ';
    row->text[row->length++] = '\n';
}

/* The room is claimed first, so that a full disk cannot tear the row. */
static bool overwrite(int fd, const struct row_text *row, int64_t offset)
{
    errno = posix_fallocate(fd, offset, (off_t)row->length);
    return errno == 0 && pwrite(fd, row->text, row->length, offset) == (ssize_t)row->length;
}

int metrics_add_validation(struct metrics *metrics, const struct step_metrics *step,
                           struct error *err)
{
    struct figures validation = {0};
    struct row_text row = {0}, start = {0};
    int fd = open(metrics->path, O_RDWR | O_CLOEXEC); /* the other one can only append */
    ssize_t length = fd < 0 ? -1 : pread(fd, row.text, LONGEST_ROW, metrics->last_row);
    bool ok = length >= 0;

    add_validation(&validation, step);
    add_field(&start, "step", format_real((double)step->step).text);
    if (ok && starts_with(row.text, start.text) && row.text[start.length] == ',') {
        row.length = (size_t)length;
        set_validation(&row, &validation);
        ok = overwrite(fd, &row, metrics->last_row);
    }

    int status = ok ? 0 : FAIL(err, IN_FILE(metrics->path), "cannot write: %s", strerror(errno));
    if (fd >= 0)
        close(fd);
    TRY(status);
    return append_events(&metrics->events, step->step, &validation, err);
}

int metrics_sync(const struct metrics *metrics, struct error *err)
{
    if (fsync(metrics->fd) != 0)
        return FAIL(err, IN_FILE(metrics->path), "cannot write: %s", strerror(errno));
    return events_sync(&metrics->events, err);
}

void metrics_close(struct metrics *metrics)
{
    events_close(&metrics->events);
    if (metrics->path && metrics->fd >= 0)
        close(metrics->fd);
    metrics->path = NULL;
}
