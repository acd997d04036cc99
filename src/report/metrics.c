/* metrics.c: one JSON object for each step, written with one call. */
#include "report/metrics.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"

/* The length of the leading whole rows whose steps are at most last_step. */
static int64_t bytes_to_keep(const char *path, int64_t last_step)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t capacity = 0;
    int64_t kept = 0;

    for (ssize_t length; file && (length = getline(&line, &capacity, file)) > 0; kept += length) {
        json_t *row = json_loads(line, 0, NULL);
        int64_t step = json_integer_value(json_object_get(row, "step"));

        json_decref(row);
        if (line[length - 1] != '\n' || step > last_step)
            break;
    }
    free(line);
    if (file)
        fclose(file);
    return kept;
}

int metrics_open(struct arena *arena, const char *run, int64_t last_step, struct metrics *metrics,
                 struct error *err)
{
    metrics->path = path_join(arena, run, "metrics.jsonl");
    metrics->fd = open(metrics->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (metrics->fd < 0 || ftruncate(metrics->fd, bytes_to_keep(metrics->path, last_step)) != 0)
        return FAIL(err, IN_FILE(metrics->path), "cannot write: %s", strerror(errno));
    return 0;
}

struct row_text {
    char text[512]; /* nine fields of at most 40 characters */
    size_t length;
};

static void add_field(struct row_text *row, const char *name, const char *value)
{
    row->length += (size_t)snprintf(row->text + row->length, sizeof row->text - row->length,
                                    "%s\"%s\": %s", row->length ? ", " : "{", name, value);
}

int metrics_append(const struct metrics *metrics, const struct step_metrics *step,
                   struct error *err)
{
    struct row_text row = {0};

    add_field(&row, "step", format_real((double)step->step).text);
    add_field(&row, "loss", format_json_real(step->loss).text);
    add_field(&row, "grad_norm", format_json_real(step->grad_norm).text);
    add_field(&row, "lr", format_json_real(step->lr).text);
    add_field(&row, "step_ms", format_json_real(round(step->step_ms * 1e3) / 1e3).text);
    add_field(&row, "tokens_per_s", format_json_real(round(step->tokens_per_s * 10) / 10).text);
    if (step->validated)
        add_field(&row, "valid_loss", format_json_real(step->valid_loss).text);
    if (step->loss_scale > 0) {
        add_field(&row, "loss_scale", format_json_real(step->loss_scale).text);
        add_field(&row, "skipped", step->skipped ? "true" : "false");
    }
    row.text[row.length++] = '}';
    row.text[row.length++] = '\n';
    return file_write_all(metrics->fd, metrics->path, row.text, (int64_t)row.length, err);
}

int metrics_sync(const struct metrics *metrics, struct error *err)
{
    if (fsync(metrics->fd) != 0)
        return FAIL(err, IN_FILE(metrics->path), "cannot write: %s", strerror(errno));
    return 0;
}

void metrics_close(struct metrics *metrics)
{
    if (metrics->path && metrics->fd >= 0)
        close(metrics->fd);
    metrics->path = NULL;
}
