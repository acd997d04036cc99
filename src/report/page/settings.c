/* settings.c: the settings in force. */
#include "report/page/parts.h"

static const json_t *setting_of(const struct history *run, const char *key)
{
    return json_object_get(json_object_get(run->record, "settings"), key);
}

static const char *value_of(const struct page *page, const struct history *run, const char *key)
{
    return escaped_json(page, json_object_get(setting_of(run, key), "value"));
}

static void draw_value(const struct page *page, const struct history *run, const char *key)
{
    fprintf(page->out, "<td class='%s'>%s</td>",
            escaped_json(page, json_object_get(setting_of(run, key), "origin")),
            value_of(page, run, key));
}

/* Among the runs that have a record. */
static bool differs(const struct page *page, const struct history *first, const char *key)
{
    for (const struct history *run = first; run < page->runs + page->count; run++)
        if (run->record && !same_text(value_of(page, run, key), value_of(page, first, key)))
            return true;
    return false;
}

/* Has every key of any run. *first is the first run with settings; it is NULL if there is none. */
static json_t *all_settings(const struct page *page, const struct history **first)
{
    json_t *all = json_object();

    *first = NULL;
    for (const struct history *run = page->runs; run < page->runs + page->count; run++)
        if (json_object_update(all, json_object_get(run->record, "settings")) == 0 && !*first)
            *first = run;
    return all;
}

void draw_differences(const struct page *page)
{
    const struct history *first;
    json_t *all = all_settings(page, &first), *setting;
    const char *key;

    json_object_foreach (all, key, setting) {
        if (!first || !differs(page, first, key))
            continue;
        fprintf(page->out, "<tr><th>%s</th>", escaped(page, key));
        for (int run = 0; run < page->count; run++)
            draw_value(page, &page->runs[run], key);
        fputs("</tr>\n", page->out);
    }
    json_decref(all);
}

void draw_settings(const struct page *page)
{
    const struct history *first;
    json_t *all = all_settings(page, &first), *setting;
    const char *key;

    if (first) {
        fprintf(page->out,
                "<section class='settings'><h2>Settings%s <small><span class='given'>given</span>, "
                "<span class='chosen'>chosen</span> or <span "
                "class='default'>default</span></small></h2>\n",
                page->count > 1 ? " in common" : "");
        fputs("<table class='common'>\n", page->out);
        json_object_foreach (all, key, setting)
            if (!differs(page, first, key)) {
                fprintf(page->out, "<tr><th>%s</th>", escaped(page, key));
                draw_value(page, first, key);
                fputs("</tr>\n", page->out);
            }
        fputs("</table></section>\n", page->out);
    }
    json_decref(all);
}
