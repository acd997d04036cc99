/* progress.c: a step's figures, with a speed that is steady enough to read. */
#include "report/progress.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "report/say.h"

static const double SPEED_MEMORY_SECONDS = 10;

/* A launch's first step also warms up, so it is forgotten at once. */
static void count_step(struct progress_meter *meter, const struct step_metrics *row)
{
    double seconds = row->step_ms / 1e3;
    double kept = meter->taken++ > 1 ? exp(-seconds / SPEED_MEMORY_SECONDS) : 0;

    meter->steps = meter->steps * kept + 1;
    meter->seconds = meter->seconds * kept + seconds;
    meter->units = meter->units * kept + row->tokens_per_s * seconds;
}

/* Steps allocate nothing, so neither do their lines. */
struct line {
    char text[256];
};

PRINTF_LIKE(2, 3) static void add_figure(struct line *line, const char *format, ...)
{
    size_t length = strlen(line->text);
    va_list args;

    if (length > 0 && length + 2 < sizeof line->text)
        length += (size_t)sprintf(line->text + length, "  ");
    va_start(args, format);
    vsnprintf(line->text + length, sizeof line->text - length, format, args);
    va_end(args);
}

/* The bar is brief, to leave room for its cells. A terminal may have only 80 columns. */
static struct line describe(const struct progress_meter *meter, const struct step_metrics *row,
                            bool brief)
{
    double rate = meter->units / meter->seconds;
    double left = meter->seconds / meter->steps * (double)(meter->last_step - row->step);
    struct line line = {""};

    add_figure(&line, "loss %.4f", row->loss);
    if (console_is_verbose() && !brief)
        add_figure(&line, "norm %.3g", row->grad_norm);
    if (!brief && !(row->validated && console_is_terminal()))
        add_figure(&line, "lr %.2e", row->lr);
    add_figure(&line, "%s %s/s", format_count(rate).text, meter->unit);
    if (meter->ideal_rate > 0)
        add_figure(&line, "MFU %.0f%%", 100 * rate / meter->ideal_rate);
    add_figure(&line, "%s left", format_duration(left).text);
    if (row->validated && !brief)
        add_figure(&line, "valid %.4f", row->valid_loss);
    if (row->skipped)
        add_figure(&line, "skipped");
    return line;
}

void progress_report(const struct comm *comm, struct progress_meter *meter,
                     const struct step_metrics *row, bool is_final)
{
    bool has_line = meter->taken == 0 || is_final || row->validated || console_is_verbose();
    struct label step;

    count_step(meter, row);
    if (comm_rank(comm) != 0 || !(bar_is_due(&meter->bar) || has_line))
        return;
    snprintf(step.text, sizeof step.text, "step %*" PRId64 "/%" PRId64,
             snprintf(NULL, 0, "%" PRId64, meter->last_step), row->step, meter->last_step);
    if (is_final)
        bar_end();
    if (has_line || !console_is_terminal())
        say(comm, "%s  %s", step.text, describe(meter, row, false).text);
    if (console_is_terminal() && !is_final)
        bar_show(&(struct bar){.label = step.text, .total = meter->last_step}, row->step,
                 describe(meter, row, true).text);
}
