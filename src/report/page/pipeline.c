/* pipeline.c: the meshes with their stages and ranks, and what each did during one step. */
#include "report/page/parts.h"

enum { MOST_ROWS = 4, MOST_COLUMNS = 8 }; /* of a mesh's ranks */
enum { MOST_MESHES = 256 };

static void draw_ranks(const struct page *page, const json_t *mesh)
{
    const json_t *ranks = json_object_get(mesh, "ranks"), *degree;
    const char *name;
    size_t count = json_array_size(ranks), shown = 0;
    size_t mp = (size_t)MAX(json_integer_value(json_object_get(mesh, "mp")), 1);

    fputs("<table>\n", page->out);
    for (size_t row = 0; row < MIN(count / mp, MOST_ROWS); row++) {
        fputs("<tr>", page->out);
        for (size_t column = 0; column < MIN(mp, MOST_COLUMNS); column++, shown++)
            fprintf(page->out, "<td>%.0f</td>",
                    json_number_value(json_array_get(ranks, row * mp + column)));
        fputs("</tr>\n", page->out);
    }
    fprintf(page->out, "</table><small>mp %zu", mp);
    if (number_in(mesh, "ep") > 1)
        fprintf(page->out, " &times; ep %.0f", number_in(mesh, "ep"));
    if (number_in(mesh, "cp") > 1)
        fprintf(page->out, " &times; cp %.0f", number_in(mesh, "cp"));
    json_object_foreach (json_object_get(mesh, "axes"), name, degree)
        fprintf(page->out, " &times; %s %.0f", escaped(page, name), json_number_value(degree));
    fprintf(page->out, " &times; dp %.0f", number_in(mesh, "dp"));
    if (number_in(mesh, "zero_group") < number_in(mesh, "dp") &&
        json_object_get(mesh, "zero_group"))
        fprintf(page->out, ", in ZeRO groups of %.0f", number_in(mesh, "zero_group"));
    if (shown < count)
        fprintf(page->out, ", %zu more ranks", count - shown);
    fputs("</small>\n", page->out);
}

void draw_meshes(const struct page *page, const json_t *record)
{
    const json_t *meshes = json_object_get(record, "meshes"), *mesh, *stage;
    size_t m, s;

    if (json_array_size(meshes) == 0)
        return;
    fputs("<h3>Meshes and stages <small>ranks, with mp across and the other axes "
          "down</small></h3>\n<div "
          "class='meshes'>\n",
          page->out);
    json_array_foreach (meshes, m, mesh) {
        if (m == MOST_MESHES) {
            fprintf(page->out, "<small>and %zu more meshes</small>\n", json_array_size(meshes) - m);
            break;
        }
        fprintf(page->out, "<div class='mesh'><div><b>Mesh %zu</b>\n", m);
        json_array_foreach (json_object_get(record, "stages"), s, stage)
            if (number_in(stage, "mesh") == (double)m)
                fprintf(page->out,
                        "<p>stage %zu from <code>%s</code><br><small>%s parameters</small></p>\n",
                        s, escaped_json(page, json_object_get(stage, "first")),
                        format_count(number_in(stage, "parameters")).text);
        fputs("</div><div>\n", page->out);
        draw_ranks(page, mesh);
        fputs("</div></div>\n", page->out);
    }
    fputs("</div>\n", page->out);
}

/* As trace_outline gives them. */
enum { SPAN_NAME, SPAN_STAGE, SPAN_MICRO, SPAN_START, SPAN_END };

static double span_number(const json_t *span, int index)
{
    return json_number_value(json_array_get(span, index));
}

/* Mesh m starts with stage m, which is drawn strong; its others are pale. */
static void draw_span(const struct page *page, const json_t *span, double mesh, double total)
{
    const char *name = escaped_json(page, json_array_get(span, SPAN_NAME));
    double start = span_number(span, SPAN_START), length = span_number(span, SPAN_END) - start;
    double stage = span_number(span, SPAN_STAGE), micro = span_number(span, SPAN_MICRO);
    bool has_micro =
        same_text(name, "forward") || same_text(name, "backward") || same_text(name, "weight");

    fprintf(page->out, "<span class='%s%s' style='left:%.3f%%;width:%.3f%%' title='%s",
            has_micro ? name : "once", has_micro && stage != mesh ? " later" : "",
            100 * start / total, 100 * length / total, name);
    if (has_micro)
        fprintf(page->out, " %.0f, stage %.0f", micro, stage);
    fprintf(page->out, ": %.3f ms'>", length);
    if (has_micro && length > total / 60)
        fprintf(page->out, "%.0f", micro);
    fputs("</span>\n", page->out);
}

void draw_timeline(const struct page *page, const json_t *record)
{
    const json_t *timeline = json_object_get(record, "timeline");
    const json_t *tracks = json_object_get(timeline, "meshes"), *track, *span;
    double total = 0, busy = 0; /* ms */
    size_t m, s;

    json_array_foreach (tracks, m, track)
        json_array_foreach (track, s, span) {
            total = MAX(total, span_number(span, SPAN_END));
            busy += span_number(span, SPAN_END) - span_number(span, SPAN_START);
        }
    if (total <= 0)
        return;
    fprintf(page->out,
            "<h3>Timeline <small>step %.0f as measured: %.1f ms, with the mean mesh idle for "
            "%.0f%%</small></h3>\n",
            number_in(timeline, "step"), total,
            100 * (1 - busy / total / (double)json_array_size(tracks)));
    fputs("<div class='rows timeline'>\n", page->out);
    json_array_foreach (tracks, m, track) {
        fprintf(page->out, "<div>Mesh %zu</div><div class='track'>\n", m);
        json_array_foreach (track, s, span)
            draw_span(page, span, (double)m, total);
        fputs("</div>\n", page->out);
    }
    fputs("</div>\n<p class='legend'><i class='forward'></i>forward<i class='backward'></i>backward"
          "<i class='weight'></i>deferred weight gradients<i class='once'></i>gathers, reductions "
          "and the update"
          "<small>Numbers are micro-batches, and a mesh's later stages are pale.</small></p>\n",
          page->out);
}
