/* page.c: fills the template with the runs' results, the charts, and each run's texts and job. */
#include "report/page/page.h"

#include <stdlib.h>

#include "os/file.h"
#include "report/page/parts.h"
#include "text/escape.h"

enum { RUN_COLOURS = 8, LINE_STYLES = 3 };

const char *escaped_markup(const struct page *page, const char *text)
{
    char *safe = arena_alloc(page->arena, (int64_t)strlen(text) + 1, strlen("&#00;")), *end = safe;

    for (; *text; text++)
        end += strchr("&<>\"'", *text) ? sprintf(end, "&#%d;", *text) : sprintf(end, "%c", *text);
    return safe;
}

const char *escaped(const struct page *page, const char *text)
{
    return escaped_markup(page, escape_line(page->arena, text));
}

const char *escaped_json(const struct page *page, const json_t *string)
{
    return json_is_string(string) ? escaped(page, json_string_value(string)) : "";
}

const char *run_class(const struct page *page, const struct history *run)
{
    int index = (int)(run - page->runs);

    return arena_printf(page->arena, "run%d style%d", index % RUN_COLOURS,
                        index / RUN_COLOURS % LINE_STYLES);
}

const char *run_name(const struct page *page, const struct history *run)
{
    return arena_printf(page->arena, "<i class='swatch'></i>%s", escaped(page, run->folder));
}

void draw_figure(const struct page *page, const char *name, const char *value)
{
    fprintf(page->out, "<div><dt>%s</dt><dd>%s</dd></div>\n", name, value);
}

static void draw_job(const struct page *page, const struct history *run)
{
    json_t *record = run->record, *line;
    const char *name;

    fprintf(page->out, "<section class='job %s'>\n<h2>%s</h2>\n", run_class(page, run),
            run_name(page, run));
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
    rest = copy_until(page, rest, "{{results}}");
    draw_results(page);
    rest = copy_until(page, rest, "{{body}}");
    draw_charts(page);
    for (int run = 0; run < page->count; run++)
        draw_texts(page, &page->runs[run]);
    for (int run = 0; run < page->count; run++)
        draw_job(page, &page->runs[run]);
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
