/* metrics.c: one JSON object for each step, written with one call. */
#include "report/metrics.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "os/file.h"
#include "report/rows.h"

#define VALID_TAG "valid/loss"

/* The length of the leading whole rows whose steps are at most last_step, and where the
 * last of them starts. A power cut may leave rubbish after the last row. */
static int bytes_to_keep(struct metrics *metrics, int64_t last_step, int64_t *kept,
                         struct error *err)
{
    struct row_reader reader;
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

struct row_text {
    char text[512]; /* ten fields of at most 44 characters */
    size_t length;
};

static void add_field(struct row_text *row, const char *name, const char *value)
{
    row->length += (size_t)snprintf(row->text + row->length, sizeof row->text - row->length,
                                    "%s\"%s\": %s", row->length ? ", " : "{", name, value);
}

static int append_events(struct events *events, const struct step_metrics *step, struct error *err)
{
    struct scalar scalars[8] = {{"train/loss", step->loss},
                                {"train/grad_norm", step->grad_norm},
                                {"train/lr", step->lr},
                                {"speed/step_ms", step->step_ms},
                                {"speed/tokens_per_s", step->tokens_per_s}};
    int count = 5;

    if (step->has_start_loss)
        scalars[count++] = (struct scalar){"valid/start_loss", step->start_valid_loss};
    if (step->validated)
        scalars[count++] = (struct scalar){VALID_TAG, step->valid_loss};
    if (step->loss_scale > 0)
        scalars[count++] = (struct scalar){"train/loss_scale", step->loss_scale};
    return events_append(events, step->step, scalars, count, err);
}

int metrics_append(struct metrics *metrics, const struct step_metrics *step, struct error *err)
{
    struct row_text row = {0};

    add_field(&row, "step", format_real((double)step->step).text);
    add_field(&row, "loss", format_json_real(step->loss).text);
    add_field(&row, "grad_norm", format_json_real(step->grad_norm).text);
    add_field(&row, "lr", format_json_real(step->lr).text);
    add_field(&row, "step_ms", format_json_real(round(step->step_ms * 1e3) / 1e3).text);
    add_field(&row, "tokens_per_s", format_json_real(round(step->tokens_per_s * 10) / 10).text);
    if (step->has_start_loss)
        add_field(&row, "start_valid_loss", format_json_real(step->start_valid_loss).text);
    if (step->validated)
        add_field(&row, "valid_loss", format_json_real(step->valid_loss).text);
    if (step->loss_scale > 0) {
        add_field(&row, "loss_scale", format_json_real(step->loss_scale).text);
        add_field(&row, "skipped", step->skipped ? "true" : "false");
    }
    row.text[row.length++] = '}';
    row.text[row.length++] = '\n';
    TRY(file_write_all(metrics->fd, metrics->path, row.text, (int64_t)row.length, err));
    return append_events(&metrics->events, step, err);
}

/* Puts valid_loss last, in place of any earlier one. Spaces keep the row from getting shorter. */
static void set_validation(struct row_text *row, double valid_loss)
{
    char *field = strstr(row->text, ", \"valid_loss\"");
    size_t old_length = row->length;

    if (field) {
        const char *next = field + 1 + strcspn(field + 1, ",}");

        memmove(field, next, strlen(next) + 1);
    }
    row->length = strcspn(row->text, "}");
    add_field(row, "valid_loss", format_json_real(valid_loss).text);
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

int metrics_add_validation(struct metrics *metrics, int64_t step, double valid_loss,
                           struct error *err)
{
    struct row_text row = {0}, start = {0};
    int fd = open(metrics->path, O_RDWR | O_CLOEXEC); /* the other one can only append */
    ssize_t length = fd < 0 ? -1 : pread(fd, row.text, sizeof row.text - 64, metrics->last_row);
    bool ok = length >= 0;

    add_field(&start, "step", format_real((double)step).text);
    if (ok && starts_with(row.text, start.text) && row.text[start.length] == ',') {
        row.length = (size_t)length;
        set_validation(&row, valid_loss);
        ok = overwrite(fd, &row, metrics->last_row);
    }

    int status = ok ? 0 : FAIL(err, IN_FILE(metrics->path), "cannot write: %s", strerror(errno));
    if (fd >= 0)
        close(fd);
    TRY(status);
    return events_append(&metrics->events, step, &(struct scalar){VALID_TAG, valid_loss}, 1, err);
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
