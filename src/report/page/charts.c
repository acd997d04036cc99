/* charts.c: a measure against the step, in SVG: for each run a line through its buckets' means,
 * in a band from their least to their most. */
#include <math.h>

#include "report/page/parts.h"

/* In the SVG's units, which are about pixels. */
enum { COLUMN_WIDTH = 372, HEIGHT = 200, LEFT = 48, RIGHT = 16, TOP = 10, BOTTOM = 22 };
enum { MOST_DOTS = 40, PAGE_COLUMNS = 3 };

static const struct chart {
    enum measure measure;
    const char *title; /* NULL for the speed, whose unit is the runs' */
    bool from_zero;    /* else it fits the values, by logarithm if they lie far apart */
    bool optional;     /* only some models have it, so it is drawn only with values */
} charts[] = {
    {.measure = MEASURE_LOSS, .title = "Training loss"},
    {.measure = MEASURE_VALID_LOSS, .title = "Validation loss"},
    {.measure = MEASURE_VALID_ACCURACY,
     .title = "Validation accuracy",
     .from_zero = true,
     .optional = true},
    {.measure = MEASURE_REWARD_MARGIN,
     .title = "Reward margin",
     .from_zero = true,
     .optional = true},
    {.measure = MEASURE_REWARD_ACCURACY,
     .title = "Reward accuracy",
     .from_zero = true,
     .optional = true},
    {.measure = MEASURE_VALID_REWARD_ACCURACY,
     .title = "Validation reward accuracy",
     .from_zero = true,
     .optional = true},
    {.measure = MEASURE_BUSIEST_EXPERT,
     .title = "Busiest expert, over an even share",
     .from_zero = true,
     .optional = true},
    {.measure = MEASURE_BALANCE_LOSS, .title = "Balance loss", .from_zero = true, .optional = true},
    {.measure = MEASURE_GRAD_NORM, .title = "Gradient norm"},
    {.measure = MEASURE_LR, .title = "Learning rate", .from_zero = true},
    {.measure = MEASURE_SPEED, .from_zero = true},
};

struct scale {
    double low, high; /* values */
    double from, to;  /* their positions */
    bool logarithmic;
};

struct plot {
    const struct page *page;
    struct scale x, y;
};

static double position(const struct scale *s, double value)
{
    double share = s->logarithmic ? (log(value) - log(s->low)) / (log(s->high) - log(s->low))
                                  : (value - s->low) / (s->high - s->low);

    return s->from + share * (s->to - s->from);
}

/* All charts have the same steps, so that they can be read against each other. */
static struct scale step_scale(const struct page *page, int width)
{
    int64_t last = 1;

    for (int run = 0; run < page->count; run++)
        for (int measure = 0; measure < MEASURES; measure++)
            last = MAX(last, page->runs[run].series[measure].all.last_step);
    return (struct scale){.low = 0, .high = (double)last, .from = LEFT, .to = width - RIGHT};
}

/* False if no run has a value. */
static bool fit_values(const struct page *page, const struct chart *chart, struct scale *scale)
{
    double low = chart->from_zero ? 0 : INFINITY, high = -INFINITY;

    for (const struct history *run = page->runs; run < page->runs + page->count; run++)
        if (run->series[chart->measure].count) {
            low = fmin(low, run->series[chart->measure].all.least);
            high = fmax(high, run->series[chart->measure].all.most);
        }

    double margin = fmax(fmax((high - low) / 20, fmax(fabs(low), fabs(high)) / 1000), 1e-30);
    if (low > 1e-30 && high > 20 * low)
        *scale = (struct scale){.low = low / 1.2,
                                .high = high * 1.2,
                                .from = HEIGHT - BOTTOM,
                                .to = TOP,
                                .logarithmic = true};
    else
        *scale = (struct scale){.low = low == 0 ? 0 : low - margin,
                                .high = high + margin,
                                .from = HEIGHT - BOTTOM,
                                .to = TOP};
    return isfinite(high);
}

typedef LIST(double) tick_list;

/* At most about `most` multiples of 1, 2 or 5 times a power of ten, at least `finest` apart. */
static tick_list even_ticks(struct arena *arena, const struct scale *s, int most, double finest)
{
    double least = fmax((s->high - s->low) / most, finest), power = pow(10, floor(log10(least)));
    double gap = power * (least <= power       ? 1
                          : least <= 2 * power ? 2
                          : least <= 5 * power ? 5
                                               : 10);
    tick_list ticks = {0};

    for (int64_t i = (int64_t)ceil(s->low / gap); (double)i * gap <= s->high; i++)
        PUSH(arena, ticks, (double)i * gap);
    return ticks;
}

/* Powers of ten, and if they are few, the threes between them. */
static tick_list logarithmic_ticks(struct arena *arena, const struct scale *s)
{
    double decades = log10(s->high) - log10(s->low);
    tick_list ticks = {0};

    for (int power = (int)floor(log10(s->low)); power <= log10(s->high);
         power += (int)ceil(decades / 6))
        for (int multiple = 1; multiple <= (decades < 3 ? 3 : 1); multiple += 2) {
            double value = multiple * pow(10, power);

            if (value >= s->low && value <= s->high)
                PUSH(arena, ticks, value);
        }
    return ticks;
}

/* "0.5", "2e-4", "20k". */
static const char *tick_text(struct arena *arena, double value)
{
    double size = fabs(value), power = floor(log10(size) + 1e-9);

    if (size >= 1e9 || (size > 0 && size < 0.01))
        return arena_printf(arena, "%.4ge%.0f", value / pow(10, power), power);
    if (size >= 1e4)
        return size >= 1e6 ? arena_printf(arena, "%gM", value / 1e6)
                           : arena_printf(arena, "%gk", value / 1e3);
    return arena_printf(arena, "%.5g", value);
}

static void draw_axes(const struct plot *p, int columns)
{
    struct arena *arena = p->page->arena;
    tick_list values =
        p->y.logarithmic ? logarithmic_ticks(arena, &p->y) : even_ticks(arena, &p->y, 6, 0);
    tick_list steps = even_ticks(arena, &p->x, 6 * columns, 1);

    EACH (value, values)
        fprintf(p->page->out,
                "<g transform='translate(%d %.1f)'><line x2='%.0f'/><text class='value' x='-8' "
                "y='4'>%s</text></g>\n",
                LEFT, position(&p->y, value), p->x.to - LEFT, tick_text(arena, value));
    EACH (step, steps)
        fprintf(p->page->out, "<text class='step' x='%.1f' y='%d'>%s</text>\n",
                position(&p->x, step), HEIGHT - 4, tick_text(arena, step));
}

static void print_point(const struct plot *p, const struct history_bucket *bucket, double value)
{
    fprintf(p->page->out, "%.1f,%.1f ",
            position(&p->x, (double)(bucket->first_step + bucket->last_step) / 2),
            position(&p->y, value));
}

static void draw_band(const struct plot *p, const struct series *series)
{
    fputs("<polygon points='", p->page->out);
    for (int i = 0; i < series->count; i++)
        print_point(p, &series->at[i], series->at[i].most);
    for (int i = series->count - 1; i >= 0; i--)
        print_point(p, &series->at[i], series->at[i].least);
    fputs("'/>\n", p->page->out);
}

/* data-values has each point's steps and value, for the script to show. */
static void draw_line(const struct plot *p, const struct series *series)
{
    const struct history_bucket *end = series->at + series->count;
    FILE *out = p->page->out;

    fputs("<polyline points='", out);
    for (const struct history_bucket *bucket = series->at; bucket < end; bucket++)
        print_point(p, bucket, bucket_mean(bucket));
    fputs("' data-values='", out);
    for (const struct history_bucket *bucket = series->at; bucket < end; bucket++)
        fprintf(out, "%" PRId64 ",%" PRId64 ",%.5g ", bucket->first_step, bucket->last_step,
                bucket_mean(bucket));
    fputs("'/>\n", out);
    for (const struct history_bucket *bucket = series->at;
         series->count <= MOST_DOTS && bucket < end; bucket++)
        fprintf(out, "<circle r='2.6' cx='%.1f' cy='%.1f'/>\n",
                position(&p->x, (double)bucket->first_step), position(&p->y, bucket->sum));
}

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

static void draw_chart(const struct page *page, const struct chart *chart, int columns)
{
    int width = columns * COLUMN_WIDTH + (columns - 1) * (LEFT - 6);
    struct plot plot = {.page = page, .x = step_scale(page, width)};
    const char *title = chart->title ? chart->title : speed_title(page);
    bool has_values = fit_values(page, chart, &plot.y);

    fprintf(page->out, "<figure class='chart span%d'><figcaption>%s%s</figcaption>\n", columns,
            title, plot.y.logarithmic ? " <small>logarithmic</small>" : "");
    if (!has_values) {
        fputs("<p class='remark'>None so far.</p></figure>\n", page->out);
        return;
    }
    fprintf(page->out, "<svg viewBox='0 0 %d %d' role='img' aria-label='%s by step'>\n", width,
            HEIGHT, title);
    draw_axes(&plot, columns);
    for (int run = 0; run < page->count; run++) {
        const struct series *series = &page->runs[run].series[chart->measure];

        if (series->count == 0)
            continue;
        fprintf(page->out, "<g class='series run%d' data-name='%s'>\n", run % RUN_COLOURS,
                escaped(page, page->runs[run].folder));
        if (series->halvings)
            draw_band(&plot, series);
        draw_line(&plot, series);
        fputs("</g>\n", page->out);
    }
    fputs("</svg></figure>\n", page->out);
}

/* The first chart takes a second column, if that fills the last row. */
void draw_charts(const struct page *page)
{
    LIST(const struct chart *) drawn = {0};
    struct scale unused;

    for (const struct chart *chart = charts; chart < charts + COUNT(charts); chart++)
        if (!chart->optional || fit_values(page, chart, &unused))
            PUSH(page->arena, drawn, chart);
    fputs("<div class='charts'>\n", page->out);
    EACH (chart, drawn)
        draw_chart(page, chart, chart_index == 0 && (drawn.count + 1) % PAGE_COLUMNS == 0 ? 2 : 1);
    fputs("</div>\n", page->out);
}
