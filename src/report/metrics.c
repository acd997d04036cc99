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

int metrics_append(const struct metrics *metrics, const struct step_metrics *row, struct error *err)
{
    struct arena arena = {0};
    const char *validation = "", *scaling = "";

    if (row->validated)
        validation =
            arena_printf(&arena, ", \"valid_loss\": %s", format_json_real(row->valid_loss).text);
    if (row->loss_scale > 0)
        scaling =
            arena_printf(&arena, ", \"loss_scale\": %s, \"skipped\": %s",
                         format_json_real(row->loss_scale).text, row->skipped ? "true" : "false");

    const char *line = arena_printf(
        &arena,
        "{\"step\": %" PRId64 ", \"loss\": %s, \"grad_norm\": %s, \"lr\": %s, "
        "\"step_ms\": %s, \"tokens_per_s\": %s%s%s}\n",
        row->step, format_json_real(row->loss).text, format_json_real(row->grad_norm).text,
        format_json_real(row->lr).text, format_json_real(round(row->step_ms * 1e3) / 1e3).text,
        format_json_real(round(row->tokens_per_s * 10) / 10).text, validation, scaling);
    int status = file_write_all(metrics->fd, metrics->path, line, (int64_t)strlen(line), err);
    arena_free(&arena);
    return status;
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
