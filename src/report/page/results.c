/* results.c: the top of the page: one run's headline figures, or a table of how several differ and
 * what each came to. */
#include "report/page/parts.h"

enum result { FROM, STEP, LOSS, START_LOSS, BEST_LOSS, ACCURACY, SPEED, TIME, RESULTS };

static const char *const names[RESULTS] = {
    [FROM] = "Branched from",
    [STEP] = "Step",
    [LOSS] = "Last loss",
    [START_LOSS] = "Starting validation loss",
    [BEST_LOSS] = "Best validation loss",
    [ACCURACY] = "Last validation accuracy",
    [SPEED] = "Mean speed",
    [TIME] = "Time in steps",
};

/* As markup; NULL for what the run does not have. */
struct results {
    const char *at[RESULTS];
};

static struct results results_of(const struct page *page, const struct history *run)
{
    const struct series *loss = &run->series[MEASURE_LOSS];
    const struct series *valid = &run->series[MEASURE_VALID_LOSS];
    const struct series *accuracy = &run->series[MEASURE_VALID_ACCURACY];
    const char *unit = escaped_json(page, json_object_get(run->record, "unit"));
    bool is_worse = run->has_start_loss && valid->all.least > run->start_loss;
    struct arena *arena = page->arena;
    struct results r = {.at[STEP] = arena_printf(arena, "%" PRId64, run->last_step),
                        .at[TIME] = arena_strdup(arena, format_duration(run->spent.seconds).text)};

    if (run->parent)
        r.at[FROM] = arena_printf(arena, "%s <small>at step %" PRId64 "</small>",
                                  escaped(page, run->parent->folder), run->branch_step);
    if (number_in(run->record, "steps") > 0)
        r.at[STEP] = arena_printf(arena, "%s <small>of %.0f</small>", r.at[STEP],
                                  number_in(run->record, "steps"));
    if (loss->count)
        r.at[LOSS] = arena_printf(arena, "%#.5g", loss->last);
    if (run->has_start_loss)
        r.at[START_LOSS] = arena_printf(arena, "%#.5g", run->start_loss);
    if (valid->count)
        r.at[BEST_LOSS] = arena_printf(arena, "%#.5g%s", valid->all.least,
                                       is_worse ? " <small>worse than the start</small>" : "");
    if (accuracy->count)
        r.at[ACCURACY] = arena_printf(arena, "%.2f%%", 100 * accuracy->last);
    if (run->spent.seconds > 0)
        r.at[SPEED] = arena_printf(arena, "%s <small>%s/s</small>",
                                   format_count(run->spent.units / run->spent.seconds).text,
                                   *unit ? unit : "tokens");
    return r;
}

static void draw_headline(const struct page *page, const struct history *run)
{
    struct results results = results_of(page, run);

    fprintf(page->out, "<section class='headline %s'>\n<h2>%s</h2>\n<dl>\n", run_class(page, run),
            run_name(page, run));
    for (enum result r = 0; r < RESULTS; r++)
        if (results.at[r])
            draw_figure(page, names[r], results.at[r]);
    fputs("</dl></section>\n", page->out);
}

static void draw_row(const struct page *page, const struct results *all, enum result r)
{
    bool any = false;

    for (int run = 0; run < page->count; run++)
        any |= all[run].at[r] != NULL;
    if (!any)
        return;
    fprintf(page->out, "<tr><th>%s</th>", names[r]);
    for (int run = 0; run < page->count; run++)
        fprintf(page->out, "<td>%s</td>", all[run].at[r] ? all[run].at[r] : "&ndash;");
    fputs("</tr>\n", page->out);
}

static void draw_comparison(const struct page *page)
{
    struct results *all = NEW_ARRAY(page->arena, struct results, page->count);

    fputs("<section class='comparison'><table>\n<thead><tr><th></th>", page->out);
    for (const struct history *run = page->runs; run < page->runs + page->count; run++) {
        fprintf(page->out, "<th class='%s'>%s</th>", run_class(page, run), run_name(page, run));
        all[run - page->runs] = results_of(page, run);
    }
    fputs("</tr></thead>\n<tbody class='differences'>\n", page->out);
    draw_differences(page);
    fputs("</tbody><tbody class='results'>\n", page->out);
    for (enum result r = 0; r < RESULTS; r++)
        draw_row(page, all, r);
    fputs("</tbody></table></section>\n", page->out);
}

void draw_results(const struct page *page)
{
    if (page->count == 1)
        draw_headline(page, page->runs);
    else
        draw_comparison(page);
}
