/* plot.c: for each run a line through its buckets' means, in a band from their least to their most.
 */
#include "report/page/plot.h"

#include <math.h>

#include "report/page/scale.h"

/* In the SVG's units, which are about pixels. */
enum { COLUMN_WIDTH = 372, HEIGHT = 200, LEFT = 48, RIGHT = 16, TOP = 10, BOTTOM = 22 };
enum { MOST_DOTS = 40 };

static const char *const course_names[COURSES] = {"step", "tokens", "time"};

struct canvas {
    const struct page *page;
    enum course course;
    struct scale x, y;
};

/* A branch goes on from what its parent had spent. */
static double place_of(enum course course, const struct history *run, double step,
                       struct spent spent)
{
    spent = spent_sum(spent, run->before);
    return course == BY_STEP ? step : course == BY_TOKENS ? spent.units : spent.seconds;
}

/* All charts have the same, so that they can be read against each other. */
static struct scale course_scale(const struct page *page, enum course course, int width)
{
    double last = 0;

    for (const struct history *run = page->runs; run < page->runs + page->count; run++)
        last = fmax(last, place_of(course, run, (double)run->last_step, run->spent));
    return (struct scale){.high = last > 1e-9 ? last : 1, .from = LEFT, .to = width - RIGHT};
}

static struct scale value_scale(const struct plot *plot)
{
    double low = plot->least;
    double high = low == 0 && plot->most == 0 ? 1 : plot->most; /* zeros give no scale */
    double margin = fmax(fmax((high - low) / 20, fmax(fabs(low), fabs(high)) / 1000), 1e-30);
    struct scale scale = {.low = low == 0 ? 0 : low - margin,
                          .high = high + margin,
                          .from = HEIGHT - BOTTOM,
                          .to = TOP,
                          .logarithmic = plot->logarithmic};

    if (plot->logarithmic) {
        double factor = fmax(pow(high / low, 1.0 / 20), 1.001);

        scale.low = low / factor;
        scale.high = high * factor;
    }
    return scale;
}

static void draw_course(const struct canvas *c, int columns)
{
    static const struct {
        double seconds;
        const char *name;
    } units[] = {{1, " s"}, {60, " min"}, {3600, " h"}, {86400, " d"}};
    struct arena *arena = c->page->arena;
    struct scale x = c->x;
    int unit = 0;

    while (c->course == BY_TIME && unit + 1 < COUNT(units) && x.high >= 3 * units[unit + 1].seconds)
        unit++;
    x.high /= units[unit].seconds;

    tick_list ticks = scale_ticks(arena, &x, 6 * columns, c->course == BY_TIME ? 0 : 1);
    EACH (tick, ticks)
        fprintf(c->page->out, "<text class='step' x='%.1f' y='%d'>%s%s</text>\n",
                scale_position(&x, tick), HEIGHT - 4, tick_text(arena, tick),
                c->course == BY_TIME ? units[unit].name : "");
}

static void draw_values(const struct canvas *c)
{
    tick_list ticks = scale_ticks(c->page->arena, &c->y, 6, 0);

    EACH (tick, ticks)
        fprintf(c->page->out,
                "<g transform='translate(%d %.1f)'><line x2='%.0f'/><text class='value' x='-8' "
                "y='4'>%s</text></g>\n",
                LEFT, scale_position(&c->y, tick), c->x.to - LEFT, tick_text(c->page->arena, tick));
    if (c->y.logarithmic)
        fprintf(c->page->out, "<text class='value' x='%.0f' y='-10'>logarithmic</text>\n", c->x.to);
}

static double x_of(const struct canvas *c, const struct history *run,
                   const struct history_bucket *bucket)
{
    const struct spent mean = {.units = bucket->spent.units / (double)bucket->count,
                               .seconds = bucket->spent.seconds / (double)bucket->count};

    return scale_position(
        &c->x,
        place_of(c->course, run, (double)(bucket->first_step + bucket->last_step) / 2, mean));
}

static void print_point(const struct canvas *c, const struct history *run,
                        const struct history_bucket *bucket, double value)
{
    fprintf(c->page->out, "%.1f,%.1f ", x_of(c, run, bucket), scale_position(&c->y, value));
}

static void draw_band(const struct canvas *c, const struct history *run,
                      const struct series *series)
{
    fputs("<polygon points='", c->page->out);
    for (int i = 0; i < series->count; i++)
        print_point(c, run, &series->at[i], series->at[i].most);
    for (int i = series->count - 1; i >= 0; i--)
        print_point(c, run, &series->at[i], series->at[i].least);
    fputs("'/>\n", c->page->out);
}

/* data-values has each point's steps and value, for the script to show. */
static void draw_line(const struct canvas *c, const struct history *run,
                      const struct series *series)
{
    const struct history_bucket *end = series->at + series->count;
    FILE *out = c->page->out;

    fputs("<polyline points='", out);
    for (const struct history_bucket *bucket = series->at; bucket < end; bucket++)
        print_point(c, run, bucket, bucket_mean(bucket));
    fputs("' data-values='", out);
    for (const struct history_bucket *bucket = series->at; bucket < end; bucket++)
        fprintf(out, "%" PRId64 ",%" PRId64 ",%.5g ", bucket->first_step, bucket->last_step,
                bucket_mean(bucket));
    fputs("'/>\n", out);
    for (const struct history_bucket *bucket = series->at;
         series->count <= MOST_DOTS && bucket < end; bucket++)
        fprintf(out, "<circle r='2.6' cx='%.1f' cy='%.1f'/>\n", x_of(c, run, bucket),
                scale_position(&c->y, bucket_mean(bucket)));
}

static void draw_series(const struct canvas *c, const struct history *run,
                        const struct series *series)
{
    FILE *out = c->page->out;

    fprintf(out, "<g class='series %s' data-name='%s'>\n", run_class(c->page, run),
            escaped(c->page, run->folder));
    if (run->parent)
        fprintf(out, "<path class='fork' d='M%.1f %dV%d'/>\n",
                scale_position(
                    &c->x, place_of(c->course, run, (double)run->branch_step, (struct spent){0})),
                TOP, HEIGHT - BOTTOM);
    if (series->halvings)
        draw_band(c, run, series);
    draw_line(c, run, series);
    fputs("</g>\n", out);
}

void draw_plot(const struct page *page, const struct plot *plot)
{
    int width = plot->columns * COLUMN_WIDTH + (plot->columns - 1) * (LEFT - 6);
    const char *course = course_names[plot->course];
    const struct canvas canvas = {.page = page,
                                  .course = plot->course,
                                  .x = course_scale(page, plot->course, width),
                                  .y = value_scale(plot)};

    fprintf(page->out,
            "<svg class='by-%s %s' viewBox='0 0 %d %d' role='img' aria-label='%s by %s'>\n", course,
            plot->scales, width, HEIGHT, plot->title, course);
    draw_values(&canvas);
    draw_course(&canvas, plot->columns);
    for (int run = page->count - 1; run >= 0; run--) /* so a parent does not hide its branch */
        if (plot->series[run])
            draw_series(&canvas, &page->runs[run], plot->series[run]);
    fputs("</svg>\n", page->out);
}
