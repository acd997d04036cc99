/* page.c: fills the template with each run's headline figures, the charts, and each run's job. */
#include "report/page/page.h"

#include <stdlib.h>

#include "os/file.h"
#include "report/page/parts.h"
#include "text/escape.h"

const char *escaped(const struct page *page, const char *text)
{
    text = escape_line(page->arena, text);

    char *safe = arena_alloc(page->arena, (int64_t)strlen(text) + 1, strlen("&#00;")), *end = safe;

    for (; *text; text++)
        end += strchr("&<>\"'", *text) ? sprintf(end, "&#%d;", *text) : sprintf(end, "%c", *text);
    return safe;
}

const char *escaped_json(const struct page *page, const json_t *string)
{
    return json_is_string(string) ? escaped(page, json_string_value(string)) : "";
}

static void draw_name(const struct page *page, int run)
{
    fprintf(page->out, "<h2 class='run%d'><i class='swatch'></i>%s</h2>\n", run % RUN_COLOURS,
            escaped(page, page->runs[run].folder));
}

static void draw_figure(const struct page *page, const char *name, const char *value)
{
    fprintf(page->out, "<div><dt>%s</dt><dd>%s</dd></div>\n", name, value);
}

static const char *loss_text(const struct page *page, const struct series *series, double value)
{
    return series->count ? arena_printf(page->arena, "%#.5g", value) : "&ndash;";
}

static void draw_headline(const struct page *page, int index)
{
    const struct history *run = &page->runs[index];
    const struct series *loss = &run->series[MEASURE_LOSS],
                        *valid = &run->series[MEASURE_VALID_LOSS];
    const struct series *accuracy = &run->series[MEASURE_VALID_ACCURACY];
    const struct series *time = &run->series[MEASURE_STEP_MS];
    const char *steps =
        arena_printf(page->arena, "%" PRId64, MAX(loss->all.last_step, time->all.last_step));
    const char *unit = escaped_json(page, json_object_get(run->record, "unit"));
    bool is_worse = run->has_start_loss && valid->count && valid->all.least > run->start_loss;

    if (number_in(run->record, "steps") > 0)
        steps = arena_printf(page->arena, "%s <small>of %.0f</small>", steps,
                             number_in(run->record, "steps"));
    fputs("<section class='headline'>\n", page->out);
    draw_name(page, index);
    fputs("<dl>\n", page->out);
    draw_figure(page, "Step", steps);
    draw_figure(page, "Last loss", loss_text(page, loss, loss->last));
    if (run->has_start_loss)
        draw_figure(page, "Starting validation loss",
                    arena_printf(page->arena, "%#.5g", run->start_loss));
    draw_figure(page, "Best validation loss",
                arena_printf(page->arena, "%s%s", loss_text(page, valid, valid->all.least),
                             is_worse ? " <small>worse than the start</small>" : ""));
    if (accuracy->count)
        draw_figure(page, "Last validation accuracy",
                    arena_printf(page->arena, "%.2f%%", 100 * accuracy->last));
    draw_figure(page, "Mean speed",
                time->all.sum > 0
                    ? arena_printf(page->arena, "%s <small>%s/s</small>",
                                   format_count(run->units / time->all.sum * 1e3).text,
                                   *unit ? unit : "tokens")
                    : "&ndash;");
    draw_figure(page, "Time in steps", format_duration(time->all.sum / 1e3).text);
    fputs("</dl></section>\n", page->out);
}

static void draw_job(const struct page *page, int run)
{
    json_t *record = page->runs[run].record, *line;
    const char *name;

    fputs("<section class='job'>\n", page->out);
    draw_name(page, run);
    if (!record)
        fputs("<p class='remark'>Without " RECORD_NAME
              " in this folder, only its metrics are known.</p>\n",
              page->out);
    fputs("<dl class='summary'>\n", page->out);
    json_object_foreach (json_object_get(record, "summary"), name, line)
        draw_figure(page, escaped(page, name), escaped_json(page, line));
    fputs("</dl>\n", page->out);
    draw_meshes(page, record);
    draw_timeline(page, record);
    draw_memory(page, record);
    fputs("</section>\n", page->out);
}

/* Copies the template up to the mark, and gives what follows it. */
static const char *copy_until(const struct page *page, const char *text, const char *mark)
{
    const char *found = strstr(text, mark);

    assert(found);
    fwrite(text, 1, (size_t)(found - text), page->out);
    return found + strlen(mark);
}

static void draw_page(const struct page *page)
{
    const char *rest = copy_until(page, (const char *)page_template, "{{title}}");

    for (int run = 0; run < page->count; run++)
        fprintf(page->out, "%s%s", run ? ", " : "", escaped(page, page->runs[run].folder));
    rest = copy_until(page, rest, "{{body}}");
    for (int run = 0; run < page->count; run++)
        draw_headline(page, run);
    draw_charts(page);
    for (int run = 0; run < page->count; run++)
        draw_job(page, run);
    draw_settings(page);
    fputs(rest, page->out);
}

int page_write(struct arena *arena, const struct history *runs, int count, const char *path,
               struct error *err)
{
    char *text;
    size_t size;
    struct page page = {
        .arena = arena, .out = open_memstream(&text, &size), .runs = runs, .count = count};

    if (!page.out)
        return FAIL(err, IN_FILE(path), "there is no memory to draw it in");
    draw_page(&page);
    fclose(page.out);

    int status = file_replace(path, text, (int64_t)size, err);
    free(text);
    return status;
}
