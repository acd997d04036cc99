/* texts.c: what a run wrote for eval.prompts: each prompt's latest completion, and the earlier ones
 * folded away. */
#include "report/page/parts.h"
#include "text/escape.h"

enum { MOST_EARLIER = 20 }; /* for each prompt, spread evenly over the run */

static const char *lines_of(const struct page *page, const json_t *row, const char *member)
{
    const json_t *string = json_object_get(row, member);
    const struct document text = {.text = json_string_value(string),
                                  .size = (int64_t)json_string_length(string)};
    byte_list legible = {0};

    escape_lines(page->arena, text, true, &legible);
    bytes_add(page->arena, &legible, "", 1);
    return escaped_markup(page, legible.at);
}

static void draw_completion(const struct page *page, const json_t *row)
{
    fprintf(page->out, "<div class='completion'><small>step %.0f</small><p>%s</p></div>\n",
            number_in(row, "step"), lines_of(page, row, "completion"));
}

static void draw_prompt(const struct page *page, const json_t *rows)
{
    size_t earlier = json_array_size(rows) - 1, shown = MIN(earlier, MOST_EARLIER);
    const json_t *latest = json_array_get(rows, earlier);

    fprintf(page->out, "<p class='prompt'>%s</p>\n", lines_of(page, latest, "prompt"));
    draw_completion(page, latest);
    if (earlier == 0)
        return;
    fprintf(page->out, "<details><summary>%s%zu earlier</summary>\n",
            shown < earlier ? arena_printf(page->arena, "%zu of ", shown) : "", earlier);
    for (size_t i = shown; i-- > 0;)
        draw_completion(page, json_array_get(rows, i * earlier / shown));
    fputs("</details>\n", page->out);
}

void draw_texts(const struct page *page, const struct history *run)
{
    const char *prompt;
    const json_t *rows;

    if (json_object_size(run->completions) == 0)
        return;
    fprintf(page->out, "<section class='texts %s'><h2>%s <small>completions</small></h2>\n",
            run_class(page, run), run_name(page, run));
    json_object_foreach (run->completions, prompt, rows)
        draw_prompt(page, rows);
    fputs("</section>\n", page->out);
}
