/* documents.c: a group starts with the longest document left, and doubles while that is cheap. */
#include "backend/documents.h"

#include <stdlib.h>

/* Estimates for an A100 or H100, in the multiply-adds that it could do meanwhile. */
static const double GROUP_COST = 5e9; /* of a group's launches */
static const double COPY_COST = 1000; /* of carrying one feature of one position in and out */

typedef LIST(struct document_place) place_list;

/* Ties go by place, so that no order is left to qsort. */
static int longest_first(const void *a, const void *b)
{
    const struct document_place *x = a, *y = b;

    if (x->length != y->length)
        return y->length - x->length;
    return x->sample != y->sample ? x->sample - y->sample : x->start - y->start;
}

static place_list list_documents(struct arena *arena, const struct tensor *positions)
{
    const int32_t *position = positions->on_host;
    place_list documents = {0};

    for (int32_t sample = 0; sample < tensor_dim(positions, 0); sample++)
        for (int32_t t = 0; t < tensor_dim(positions, 1); t++, position++) {
            if (t == 0 || *position == 0)
                PUSH(arena, documents, (struct document_place){.sample = sample, .start = t});
            documents.at[documents.count - 1].length++;
        }
    if (documents.count)
        qsort(documents.at, (size_t)documents.count, sizeof *documents.at, longest_first);
    return documents;
}

/* Two sizes for each doubling, and none that the declared length would not need. */
static int64_t slot_size(int64_t length, int64_t declared)
{
    int64_t step = SLOT_STEP;

    while (4 * step < length)
        step *= 2;
    return MIN(round_up(length, step), round_up(declared, SLOT_STEP));
}

/* For each feature. */
static double slot_cost(int64_t positions)
{
    return (double)positions * ((double)positions + COPY_COST);
}

/* What it costs to give the first `slots` of the documents slots as large as the first's. */
static double padding_cost(const struct document_place *documents, int64_t count, int64_t slots,
                           int64_t declared)
{
    double cost = (double)slots * slot_cost(slot_size(documents[0].length, declared));

    for (int64_t i = 0; i < MIN(slots, count); i++)
        cost -= slot_cost(slot_size(documents[i].length, declared));
    return cost;
}

document_groups group_documents(struct arena *arena, const struct tensor *positions, int64_t width)
{
    const place_list documents = list_documents(arena, positions);
    const int64_t declared = positions->shape->dim[1];
    document_groups groups = {0};

    for (int64_t done = 0; done < documents.count;) {
        const struct document_place *first = documents.at + done;
        struct document_group group = {.slots = 1, .positions = slot_size(first->length, declared)};
        int64_t left = documents.count - done;

        while (group.slots < MIN(left, MOST_SLOTS) &&
               (double)width * padding_cost(first, left, 2 * group.slots, declared) <= GROUP_COST)
            group.slots *= 2;
        memcpy(group.at, first, (size_t)MIN(group.slots, left) * sizeof *first);
        PUSH(arena, groups, group);
        done += group.slots;
    }
    return groups;
}
