/* row_ids.c: rows that are tokenized already, as transformers and TRL keep them. */
#include <math.h>

#include "rows/members.h"
#include "rows/row_shapes.h"
#include "rows/targets.h"

enum { IGNORED_LABEL = -100 };
enum { IDS, LABELS, ATTENTION_MASK, COMPLETION_MASK, ASSISTANT_MASKS, POSITION_IDS, LISTS };

static const char *const keys[LISTS] = {"input_ids",       "labels",          "attention_mask",
                                        "completion_mask", "assistant_masks", "position_ids"};

/* *numbers stays NULL if the row lacks the list. */
static int read_list(struct arena *arena, json_t *row, int which, size_t count, int32_t **numbers,
                     struct error *err)
{
    TRY(member_parse_text(row, keys[which], err));

    const json_t *list = json_object_get(row, keys[which]);
    if (!list)
        return 0;
    if (json_array_size(list) != count || !json_is_array(list))
        return FAIL(err, NOWHERE, "\"%s\" must be a list of integers%s", keys[which],
                    which == IDS ? "" : ", as long as \"input_ids\"");
    *numbers = NEW_ARRAY(arena, int32_t, (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(list, i);
        double number = json_is_boolean(item) && which > LABELS ? json_is_true(item)
                        : json_is_number(item)                  ? json_number_value(item)
                                                                : -1;

        if (number != floor(number) || number >= ANSWER_BIT ||
            (number < 0 && !(which == LABELS && number == IGNORED_LABEL)))
            return FAIL(err, NOWHERE, "item %zu of \"%s\" must be an integer from 0 to %d%s", i + 1,
                        keys[which], ANSWER_BIT - 1, which == LABELS ? ", or -100" : "");
        (*numbers)[i] = (int32_t)number;
    }
    return 0;
}

static bool is_on(const int32_t *mask, int64_t at)
{
    return !mask || mask[at];
}

static int add_ids(struct arena *arena, int32_t *const lists[LISTS], struct range real,
                   token_list *ids, struct error *err)
{
    while (real.begin < real.end && !is_on(lists[ATTENTION_MASK], real.begin))
        real.begin++;
    while (real.begin < real.end && !is_on(lists[ATTENTION_MASK], real.end - 1))
        real.end--;
    for (int64_t i = real.begin; i < real.end; i++) {
        int32_t id = lists[IDS][i], label = lists[LABELS] ? lists[LABELS][i] : id;

        if (!is_on(lists[ATTENTION_MASK], i))
            return FAIL(err, NOWHERE,
                        "\"attention_mask\" has a 0 between its 1s; only padding can be masked");
        if (lists[POSITION_IDS] && i > real.begin &&
            lists[POSITION_IDS][i] != lists[POSITION_IDS][i - 1] + 1)
            return FAIL(
                err, NOWHERE,
                "\"position_ids\" start again, as in a packed row; give each example its own row");
        if (label != id && label != IGNORED_LABEL)
            return FAIL(err, NOWHERE,
                        "item %" PRId64
                        " of \"labels\" is %d, and that of \"input_ids\" %d; labels are not "
                        "shifted, so each is its id or -100",
                        i + 1, label, id);
        if (i > real.begin && label == id && is_on(lists[COMPLETION_MASK], i) &&
            is_on(lists[ASSISTANT_MASKS], i))
            id |= ANSWER_BIT;
        ids_add(arena, ids, &id, 1);
    }
    return 0;
}

int row_add_ids(struct arena *arena, json_t *row, token_list *ids, struct error *err)
{
    int32_t *lists[LISTS] = {0};

    TRY(member_parse_text(row, keys[IDS], err));
    TRY(member_parse_text(row, "seq_lengths", err));
    if (json_array_size(json_object_get(row, "seq_lengths")) > 1)
        return FAIL(err, NOWHERE,
                    "\"seq_lengths\" shows a packed row; give each example its own row");

    size_t count = json_array_size(json_object_get(row, keys[IDS]));
    for (int which = 0; which < LISTS; which++)
        TRY(read_list(arena, row, which, count, &lists[which], err));
    return lists[IDS] ? add_ids(arena, lists, (struct range){0, (int64_t)count}, ids, err) : 0;
}
