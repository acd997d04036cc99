/* packing.c: longest-first scheduling, and a local search. */
#include "data/packing.h"

#include <stdlib.h>

enum { MOST_EXCHANGES = 32, MOST_PARTNERS = 8, MOST_EXCHANGED = 64, FITS_TO_COMPARE = 3 };

/* Ties go by the first example, so that no order is left to qsort. Empty rows come last. */
static int longest_first(const void *a, const void *b)
{
    const struct packed_row *x = a, *y = b;

    if (x->length != y->length)
        return x->length > y->length ? -1 : 1;
    if (!x->examples.count || !y->examples.count)
        return y->examples.count - x->examples.count;
    return x->examples.at[0].index < y->examples.at[0].index ? -1 : 1;
}

static void sort_rows(packed_rows rows)
{
    qsort(rows.at, (size_t)rows.count, sizeof *rows.at, longest_first);
}

packed_rows sort_examples(struct arena *arena, const int64_t *lengths, int64_t count)
{
    packed_rows rows = {.at = NEW_ARRAY(arena, struct packed_row, count), .count = (int)count};
    struct packed_example *examples = NEW_ARRAY(arena, struct packed_example, count);

    for (int64_t i = 0; i < count; i++) {
        examples[i] = (struct packed_example){.index = i, .length = lengths[i]};
        rows.at[i] =
            (struct packed_row){.examples = {.at = &examples[i], .count = 1}, .length = lengths[i]};
    }
    sort_rows(rows);
    for (int64_t i = 0; i < count; i++)
        rows.at[i].examples.at[0].sorted_index = i;
    return rows;
}

/* Restores a heap that has the shortest row first, after that has grown. */
static void sift_down(packed_rows heap)
{
    for (int at = 0, child; (child = 2 * at + 1) < heap.count; at = child) {
        struct packed_row row = heap.at[at];

        child += child + 1 < heap.count && heap.at[child + 1].length < heap.at[child].length;
        if (heap.at[child].length >= row.length)
            return;
        heap.at[at] = heap.at[child];
        heap.at[child] = row;
    }
}

/* Swaps the two examples that best even out the rows. False if none do. */
static bool exchange(struct packed_row *longer, struct packed_row *shorter)
{
    int64_t gap = longer->length - shorter->length, best = gap;
    struct packed_example *from = NULL, *to = NULL;

    for (int i = 0; i < MIN(longer->examples.count, MOST_EXCHANGED); i++)
        for (int j = 0; j < MIN(shorter->examples.count, MOST_EXCHANGED); j++) {
            int64_t left =
                llabs(gap - 2 * (longer->examples.at[i].length - shorter->examples.at[j].length));

            if (left < best) {
                best = left;
                from = &longer->examples.at[i];
                to = &shorter->examples.at[j];
            }
        }
    if (!from)
        return false;

    struct packed_example moved = *from;
    longer->length -= moved.length - to->length;
    shorter->length += moved.length - to->length;
    *from = *to;
    *to = moved;
    return true;
}

static bool shorten_longest(packed_rows rows)
{
    for (int partner = rows.count - 1; partner > 0 && partner >= rows.count - MOST_PARTNERS;
         partner--)
        if (exchange(&rows.at[0], &rows.at[partner]))
            return true;
    return false;
}

static packed_rows spread(struct arena *arena, packed_rows sorted, int64_t count)
{
    packed_rows rows = {.at = NEW_ARRAY(arena, struct packed_row, count), .count = (int)count};

    EACH (single, sorted) {
        PUSH(arena, rows.at[0].examples, single.examples.at[0]);
        rows.at[0].length += single.length;
        sift_down(rows);
    }
    sort_rows(rows);
    for (int i = 0; i < MOST_EXCHANGES && shorten_longest(rows); i++)
        sort_rows(rows);
    return rows;
}

packed_rows pack_examples(struct arena *arena, const int64_t *lengths, int64_t count,
                          int64_t capacity, int64_t unit)
{
    packed_rows sorted = sort_examples(arena, lengths, count), best = sorted;
    int64_t total = 0, least_padded = INT64_MAX;
    int fits = 0;

    for (int64_t i = 0; i < count; i++)
        total += lengths[i];
    /* The steps grow, so that examples which pack badly take few tries. */
    for (int64_t size = round_up(MAX(ceil_div(total, capacity), 1), unit);
         size < count && fits < FITS_TO_COMPARE; size += round_up(size / 32 + 1, unit)) {
        packed_rows rows = spread(arena, sorted, size);

        if (rows.at[0].length > capacity)
            continue;
        fits++;
        if (size * rows.at[0].length < least_padded) {
            least_padded = size * rows.at[0].length;
            best = rows;
        }
    }
    return best;
}
