/* charts.c: which measures are charted, and in which views. */
#include <math.h>

#include "report/page/plot.h"

enum { PAGE_COLUMNS = 3 };

enum trait {
    FROM_ZERO = 1, /* else it fits the values, by logarithm if they lie far apart */
    OPTIONAL = 2,  /* only some runs have it, so it is drawn only with values */
    NOISY = 4,     /* smoothing applies */
};

static const struct kind {
    enum measure measure;
    const char *title; /* NULL for the speed, whose unit is the runs' */
    int traits;
} kinds[] = {
    {.measure = MEASURE_LOSS, .title = "Training loss", .traits = NOISY},
    {.measure = MEASURE_VALID_LOSS, .title = "Validation loss"},
    {.measure = MEASURE_VALID_ACCURACY,
     .title = "Validation accuracy",
     .traits = FROM_ZERO | OPTIONAL},
    {.measure = MEASURE_REWARD_MARGIN,
     .title = "Reward margin",
     .traits = FROM_ZERO | OPTIONAL | NOISY},
    {.measure = MEASURE_REWARD_ACCURACY,
     .title = "Reward accuracy",
     .traits = FROM_ZERO | OPTIONAL | NOISY},
    {.measure = MEASURE_VALID_REWARD_ACCURACY,
     .title = "Validation reward accuracy",
     .traits = FROM_ZERO | OPTIONAL},
    {.measure = MEASURE_BUSIEST_EXPERT,
     .title = "Busiest expert, over an even share",
     .traits = FROM_ZERO | OPTIONAL | NOISY},
    {.measure = MEASURE_BALANCE_LOSS,
     .title = "Balance loss",
     .traits = FROM_ZERO | OPTIONAL | NOISY},
    {.measure = MEASURE_GRAD_NORM, .title = "Gradient norm", .traits = NOISY},
    {.measure = MEASURE_LOSS_SCALE, .title = "Loss scale", .traits = OPTIONAL},
    {.measure = MEASURE_LR, .title = "Learning rate", .traits = FROM_ZERO},
    {.measure = MEASURE_SPEED, .traits = FROM_ZERO | NOISY},
};

struct chart {
    struct plot plot;
    int traits;
};

typedef LIST(struct chart) chart_list;

static bool all_count_in(const struct page *page, const char *unit)
{
    for (int run = 0; run < page->count; run++)
        if (!same_text(escaped_json(page, json_object_get(page->runs[run].record, "unit")), unit))
            return false;
    return true;
}

static const char *speed_title(const struct page *page)
{
    return all_count_in(page, "tokens")    ? "Tokens per second"
           : all_count_in(page, "samples") ? "Samples per second"
                                           : "Tokens or samples per second";
}

/* Of the kind's measure, or if `set` is given, of that validation set's loss. */
static struct chart chart_of(const struct page *page, struct kind kind, const char *set)
{
    const struct series **all = NEW_ARRAY(page->arena, const struct series *, page->count);
    struct plot plot = {.title = kind.title ? kind.title : speed_title(page),
                        .series = all,
                        .least = kind.traits & FROM_ZERO ? 0 : INFINITY,
                        .most = -INFINITY,
                        .columns = 1};

    if (set)
        plot.title = arena_printf(page->arena, "%s: %s", plot.title, escaped(page, set));
    for (int run = 0; run < page->count; run++) {
        const struct series *series =
            set ? history_set(&page->runs[run], set) : &page->runs[run].series[kind.measure];

        if (!series || series->count == 0)
            continue;
        all[run] = series;
        plot.least = fmin(plot.least, series->all.least);
        plot.most = fmax(plot.most, series->all.most);
    }
    return (struct chart){.plot = plot, .traits = kind.traits};
}

static bool has_values(struct chart chart)
{
    return isfinite(chart.plot.most);
}

static void add_sets(const struct page *page, struct kind kind, chart_list *charts)
{
    for (const struct history *run = page->runs; run < page->runs + page->count; run++)
        EACH (set, run->sets) {
            const struct history *first = page->runs;

            while (!history_set(first, set.name))
                first++;
            if (first == run)
                PUSH(page->arena, *charts, chart_of(page, kind, set.name));
        }
}

/* What cannot be drawn by logarithm stays linear under every choice. */
static void draw_views(const struct page *page, struct plot plot)
{
    bool is_positive = plot.least > 1e-30, is_spread = is_positive && plot.most > 20 * plot.least;

    for (plot.course = 0; plot.course < COURSES; plot.course++) {
        plot.logarithmic = false;
        plot.scales = !is_positive ? "fitted linear log" : is_spread ? "linear" : "fitted linear";
        draw_plot(page, &plot);
        plot.logarithmic = true;
        plot.scales = is_spread ? "fitted log" : "log";
        if (is_positive)
            draw_plot(page, &plot);
    }
}

static void draw_chart(const struct page *page, struct chart chart)
{
    fprintf(page->out, "<figure class='chart span%d%s'><figcaption>%s</figcaption>\n",
            chart.plot.columns, chart.traits & NOISY ? " noisy" : "", chart.plot.title);
    if (has_values(chart))
        draw_views(page, chart.plot);
    else
        fputs("<p class='remark'>None so far.</p>\n", page->out);
    fputs("</figure>\n", page->out);
}

void draw_charts(const struct page *page)
{
    chart_list charts = {0};

    for (const struct kind *kind = kinds; kind < kinds + COUNT(kinds); kind++) {
        struct chart chart = chart_of(page, *kind, NULL);

        if (has_values(chart) || !(kind->traits & OPTIONAL))
            PUSH(page->arena, charts, chart);
        if (kind->measure == MEASURE_VALID_LOSS)
            add_sets(page, *kind, &charts);
    }
    fputs("<div class='charts'>\n", page->out);
    EACH (chart, charts) {
        if (chart_index == 0 && (charts.count + 1) % PAGE_COLUMNS == 0)
            chart.plot.columns = 2; /* which fills the last row */
        draw_chart(page, chart);
    }
    fputs("</div>\n", page->out);
}
