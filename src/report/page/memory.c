/* memory.c: a bar for each rank, or in a large job for each set of ranks with the same plan. */
#include "report/page/parts.h"

enum { MOST_SINGLE_RANKS = 16, MOST_RANKS_NAMED = 3, MOST_SETS = 256 };

static const struct {
    const char *member, *style, *name;
} kinds[] = {
    {.member = "parameter_bytes", .style = "parameters", .name = "parameters"},
    {.member = "gradient_bytes", .style = "gradients", .name = "gradients"},
    {.member = "state_bytes", .style = "state", .name = "optimizer state"},
    {.member = "activation_bytes", .style = "activations", .name = "activations"},
};

struct rank_set {
    const json_t *plan;
    const char *names;
    int count;
    double resident; /* bytes: the most that one was measured to hold; 0 until the launch ends */
};

typedef LIST(struct rank_set) rank_sets;

static rank_sets sort_ranks(const struct page *page, const json_t *record)
{
    const json_t *ranks = json_object_get(record, "ranks"), *plan;
    rank_sets sets = {0};
    size_t rank;

    json_array_foreach (ranks, rank, plan) {
        double resident =
            json_number_value(json_array_get(json_object_get(record, "resident_bytes"), rank));
        int found = json_array_size(ranks) > MOST_SINGLE_RANKS ? 0 : sets.count;

        while (found < sets.count && !json_equal(sets.at[found].plan, plan))
            found++;
        if (found == MOST_SETS)
            break;
        if (found == sets.count)
            PUSH(page->arena, sets, (struct rank_set){.plan = plan, .names = ""});

        struct rank_set *set = &sets.at[found];
        if (set->count++ < MOST_RANKS_NAMED)
            set->names =
                arena_printf(page->arena, "%s%s%zu", set->names, *set->names ? ", " : "", rank);
        set->resident = MAX(set->resident, resident);
    }
    return sets;
}

static struct label bytes_text(double bytes)
{
    return format_bytes((int64_t)MAX(MIN(bytes, 1e18), 0));
}

static double tensor_bytes(const json_t *plan)
{
    double bytes = 0;

    for (int i = 0; i < COUNT(kinds); i++)
        bytes += number_in(plan, kinds[i].member);
    return bytes;
}

static void draw_set(const struct page *page, const struct rank_set *set, double largest)
{
    fprintf(page->out, "<div>Rank%s %s", set->count > 1 ? "s" : "", set->names);
    if (set->count > MOST_RANKS_NAMED)
        fprintf(page->out, " and %d more", set->count - MOST_RANKS_NAMED);
    fputs("</div><div class='stack'>\n", page->out);
    for (int i = 0; i < COUNT(kinds); i++) {
        double bytes = number_in(set->plan, kinds[i].member);

        fprintf(page->out, "<span class='%s' style='width:%.2f%%' title='%s: %s'></span>\n",
                kinds[i].style, 100 * bytes / largest, kinds[i].name, bytes_text(bytes).text);
    }
    fprintf(page->out, "</div><div>%s</div><div>%s</div><div>%s</div>\n",
            bytes_text(tensor_bytes(set->plan)).text,
            bytes_text(number_in(set->plan, "peak_bytes")).text,
            set->resident > 0 ? bytes_text(set->resident).text : "&ndash;");
}

void draw_memory(const struct page *page, const json_t *record)
{
    rank_sets sets = sort_ranks(page, record);
    double largest = 1;

    if (sets.count == 0)
        return;
    EACH (set, sets)
        largest = MAX(largest, tensor_bytes(set.plan));
    fputs("<h3>Memory</h3>\n<div class='rows memory'><div></div><div></div><small>tensors</small>"
          "<small>planned peak</small><small>host's measured peak</small>\n",
          page->out);
    EACH (set, sets)
        draw_set(page, &set, largest);
    fputs("</div>\n<p class='legend'>", page->out);
    if (sets.count == MOST_SETS)
        fprintf(page->out, "<small>At most %d bars are drawn.</small>", MOST_SETS);
    for (int i = 0; i < COUNT(kinds); i++)
        fprintf(page->out, "<i class='%s'></i>%s", kinds[i].style, kinds[i].name);
    fputs("</p>\n", page->out);
}
