/* progress.c: whole lines and no cursor movement, because the output is most often a job's log. */
#include "report/progress.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"

void say(const struct comm *comm, const char *format, ...)
{
    char line[2048];
    va_list args;

    if (comm_rank(comm) != 0)
        return;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    fprintf(stderr, "%s\n", line);
}

void progress_report(const struct comm *comm, struct progress_meter *meter,
                     const struct step_metrics *row, bool is_final)
{
    double now = clock_seconds();
    double pause = MIN(MAX((now - meter->started) / 10, 2), 60); /* seconds between lines */
    struct label validation = {""};

    meter->steps++;
    meter->seconds += row->step_ms / 1e3;
    meter->units += row->tokens_per_s * row->step_ms / 1e3;
    if (meter->started > 0 && !is_final && !row->validated && now - meter->printed < pause)
        return;

    double per_step = meter->seconds / (double)meter->steps;
    if (row->validated)
        snprintf(validation.text, sizeof validation.text, "  valid %.4f", row->valid_loss);
    say(comm, "step %*" PRId64 "/%" PRId64 "  loss %.4f  lr %.2e  %s %s/s  %s left%s%s",
        snprintf(NULL, 0, "%" PRId64, meter->last_step), row->step, meter->last_step, row->loss,
        row->lr, format_count(meter->units / meter->seconds).text, meter->unit,
        format_duration(per_step * (double)(meter->last_step - row->step)).text, validation.text,
        row->skipped ? "  skipped" : "");
    *meter = (struct progress_meter){meter->last_step, meter->unit,
                                     meter->started > 0 ? meter->started : now, now};
}
