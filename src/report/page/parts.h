/* parts.h: what the page's files share. template.html has the styles of the classes they use. */
#ifndef APT_REPORT_PAGE_PARTS_H
#define APT_REPORT_PAGE_PARTS_H

#include <stdio.h>

#include "report/history.h"

struct page {
    struct arena *arena;
    FILE *out;
    const struct history *runs;
    int count;
};

/* template.html, which the build turns into an array. */
extern const unsigned char page_template[];

/* Safe in an element and in a quoted attribute. All that is read from a folder goes through one of
 * these. What is no JSON string gives "". */
const char *escaped(const struct page *page, const char *text);
const char *escaped_json(const struct page *page, const json_t *string);
/* For text whose control characters are already legible. */
const char *escaped_markup(const struct page *page, const char *text);

/* The classes that give an element, and all within it, the run's colour. Nothing else has a colour.
 */
const char *run_class(const struct page *page, const struct history *run);
const char *run_name(const struct page *page, const struct history *run); /* as markup */

/* 0 if it is missing. */
static inline double number_in(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

/* An entry of a description list; both are markup. */
void draw_figure(const struct page *page, const char *name, const char *value);
void draw_results(const struct page *page);
void draw_charts(const struct page *page);
void draw_texts(const struct page *page, const struct history *run);
/* Each draws nothing if the record lacks its part. */
void draw_meshes(const struct page *page, const json_t *record);
void draw_timeline(const struct page *page, const json_t *record);
void draw_memory(const struct page *page, const json_t *record);
/* Those in which the runs differ, as rows with a cell for each run; and all the others. */
void draw_differences(const struct page *page);
void draw_settings(const struct page *page);

#endif
