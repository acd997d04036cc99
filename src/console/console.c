/* console.c: a bar is drawn as a whole line, after which the cursor goes back up to its start.
 * That passes through launchers that forward only whole lines, and never erases another's line. */
#include "console/console.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "console/terminal.h"
#include "text/escape.h"

#define ERASE "\r\033[K"
#define CURSOR_UP "\033[A"
#define PLAIN "\033[0m"
#define BOLD "\033[1m"
#define DIM "\033[2m"
#define RED "\033[31m"
#define YELLOW "\033[33m"
#define CYAN "\033[36m"

enum { NARROWEST_BAR = 8, WIDEST_BAR = 40, MOST_COLUMNS = 200 };

static struct {
    bool is_open;
    enum verbosity verbosity;
    struct terminal terminal;
    char bar[512]; /* as it stands on the terminal; empty if there is none */
} console;

void console_open(enum verbosity verbosity)
{
    console.is_open = true;
    console.verbosity = verbosity;
    console.terminal = terminal_find();
}

bool console_is_verbose(void)
{
    return console.verbosity == VERBOSITY_VERBOSE;
}

bool console_is_terminal(void)
{
    return console.terminal.present;
}

static const char *styled(const char *style)
{
    return console.terminal.colour ? style : "";
}

static void draw_bar(void)
{
    if (console.bar[0])
        fprintf(stderr, "\r%s\033[K\n" CURSOR_UP, console.bar);
}

void bar_end(void)
{
    if (console.bar[0])
        fputs(ERASE, stderr);
    console.bar[0] = '\0';
}

/* The style is for the whole line, or else for its first word if that ends in a colon. */
static void print(const char *style, bool is_all_styled, const char *raw)
{
    struct arena arena = {0};
    const char *line = escape_line(&arena, raw);
    size_t word = strcspn(line, " :");
    size_t length = is_all_styled ? strlen(line) : line[word] == ':' ? word + 1 : 0;

    fprintf(stderr, "%s%s%.*s%s%s\n", console.bar[0] ? ERASE : "", length ? styled(style) : "",
            (int)length, line, length ? styled(PLAIN) : "", line + length);
    draw_bar();
    arena_free(&arena);
}

void console_line(const char *line)
{
    if (starts_with(line, "warning:") || starts_with(line, "note:"))
        print(YELLOW, false, line);
    else if (console.verbosity != VERBOSITY_QUIET)
        print(BOLD, false, line);
}

void console_error(const char *line)
{
    bar_end();
    print(RED, true, line);
}

void console_from_any_rank(const char *line)
{
    struct arena arena = {0};

    fprintf(stderr, "%s\n", escape_line(&arena, line));
    arena_free(&arena);
}

bool bar_is_due(struct bar *bar)
{
    double now = clock_seconds();

    if (bar->started == 0)
        bar->started = bar->shown = now;

    double pause = console.terminal.present ? 0.1 : MIN(MAX((now - bar->started) / 10, 2), 60);
    if (now - bar->shown < pause)
        return false;
    bar->shown = now;
    return true;
}

static char *append_cells(char *end, const char *style, const char *cell, int count)
{
    end = stpcpy(end, styled(style));
    for (int i = 0; i < count; i++)
        end = stpcpy(end, cell);
    return stpcpy(end, styled(PLAIN));
}

/* A line that wrapped could not be redrawn, so the cells give way, and then the detail's end. */
static void compose_bar(const char *label, double share, const char *detail)
{
    int room = MIN(terminal_columns(&console.terminal), MOST_COLUMNS) - 1;
    int cells = room - (int)(strlen(label) + strlen(detail)) - 4;
    int width = cells < NARROWEST_BAR ? 0 : MIN(cells, WIDEST_BAR), full = (int)(share * width);
    bool unicode = console.terminal.unicode;
    char *end = console.bar;

    if (width == 0) {
        snprintf(console.bar, (size_t)room + 1, "%s  %s", label, detail);
        return;
    }
    end = stpcpy(stpcpy(end, label), "  ");
    end = append_cells(end, CYAN, unicode ? "━" : "#", full);
    end = append_cells(end, DIM, unicode ? "─" : ".", width - full);
    stpcpy(stpcpy(end, "  "), detail);
}

void bar_show(const struct bar *bar, int64_t done, const char *detail)
{
    if (!console.is_open || console.verbosity == VERBOSITY_QUIET)
        return;

    struct arena arena = {0};
    const char *label = escape_line(&arena, bar->label);

    detail = escape_line(&arena, detail);
    if (console.terminal.present) {
        compose_bar(label, done < bar->total ? (double)done / (double)bar->total : 1, detail);
        draw_bar();
    } else {
        fprintf(stderr, "%s  %s\n", label, detail);
    }
    arena_free(&arena);
}

void bar_advance(struct bar *bar, int64_t done)
{
    char detail[128];

    if (!bar_is_due(bar) || bar->shown - bar->started < 1 || done <= 0 || done > bar->total)
        return;

    double share = (double)done / (double)bar->total;
    snprintf(detail, sizeof detail, "%2d%%  %s left", (int)(100 * share),
             format_duration((bar->shown - bar->started) * (1 - share) / share).text);
    bar_show(bar, done, detail);
}
