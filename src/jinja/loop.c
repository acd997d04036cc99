/* loop.c: for loops, and the variable `loop`. */
#include "jinja/evaluate.h"

struct loop {
    const struct term *target, *condition; /* the second may be NULL */
    int64_t scope;                         /* the serial of the one around the loop */
    struct list all;
    int64_t tested; /* items of `all` that the condition has seen */
    object_list kept;
    int64_t index;
};

/* The number of items, as far as that is known after looking for `wanted` of them. A condition sees
 * an item as late as it can, since the rounds before may change its answer. */
static int64_t reach(struct rendering *r, struct loop *loop, int64_t wanted)
{
    if (!loop->condition)
        return loop->all.count;
    while (loop->kept.count < wanted && loop->tested < loop->all.count && !r->failed) {
        struct object item = list_item(&loop->all, loop->tested++);
        struct scope scope;

        scope_open(r, &scope, loop->scope);
        scope_assign(r, loop->target, item);
        if (object_is_true(evaluate(r, loop->condition)))
            items_add(r, &loop->kept, item);
        scope_close(r);
    }
    return loop->kept.count;
}

static bool has_item(struct rendering *r, struct loop *loop, int64_t index)
{
    return index >= 0 && index < reach(r, loop, index + 1);
}

static struct object item_at(struct rendering *r, struct loop *loop, int64_t index)
{
    if (!has_item(r, loop, index))
        return UNDEFINED;
    return loop->condition ? loop->kept.at[index] : list_item(&loop->all, index);
}

struct object loop_attribute(struct rendering *r, struct loop *loop, struct document name)
{
    bool from_one = name.size > 0 && name.text[name.size - 1] != '0';
    struct document stem = text_part(name, 0, name.size - (name.size > 0 && !from_one));

    if (text_equal(stem, text_of("index")))
        return object_of_integer(loop->index + from_one);
    if (text_equal(stem, text_of("revindex")))
        return object_of_integer(reach(r, loop, INT64_MAX) - loop->index - !from_one);
    if (text_equal(stem, text_of("depth")))
        return object_of_integer(from_one);
    if (text_equal(name, text_of("length")))
        return object_of_integer(reach(r, loop, INT64_MAX));
    if (text_equal(name, text_of("first")))
        return object_of_boolean(loop->index == 0);
    if (text_equal(name, text_of("last")))
        return object_of_boolean(!has_item(r, loop, loop->index + 1));
    if (text_equal(name, text_of("previtem")))
        return item_at(r, loop, loop->index - 1);
    if (text_equal(name, text_of("nextitem")))
        return item_at(r, loop, loop->index + 1);
    return UNDEFINED;
}

static enum flow run_round(struct rendering *r, struct loop *loop, const struct term *body)
{
    struct object item = item_at(r, loop, loop->index);
    int message = item.type == TYPE_DICT ? item.dict->message : NO_MESSAGE;
    int outer_turn = r->turn, first_span = r->walk->out->spans.count;
    int64_t outer_index = r->walk->round_index;
    struct scope scope;

    scope_open(r, &scope, loop->scope);
    scope_assign(r, loop->target, item);
    scope_set(r, "loop", (struct object){.type = TYPE_LOOP, .loop = loop});
    r->turn = message == NO_MESSAGE ? outer_turn : message;
    r->walk->round_index = item.type == TYPE_INTEGER ? item.integer : INT64_MIN;

    enum flow flow = execute(r, body);
    r->turn = outer_turn;
    r->walk->round_index = outer_index;
    scope_close(r);
    if (message == NO_MESSAGE)
        turns_infer(r, r->walk->out, first_span);
    return flow;
}

enum flow loop_run(struct rendering *r, const struct term *statement)
{
    const struct term *const *parts = statement->operands.at;
    struct list all = object_items(r, evaluate(r, parts[1]));
    struct loop *loop = KEEP(r, struct loop, .target = parts[0], .condition = parts[2],
                             .scope = scope_serial(r), .all = all);
    bool has_ended_a_round = false; /* to Jinja, one that is cut short does not count */
    struct scope scope;

    for (enum flow flow = FLOW_ON;
         flow != FLOW_BREAK && !r->failed && has_item(r, loop, loop->index); loop->index++) {
        flow = run_round(r, loop, parts[3]);
        has_ended_a_round |= flow == FLOW_ON;
    }
    if (has_ended_a_round)
        return FLOW_ON;
    scope_open(r, &scope, loop->scope);

    enum flow flow = execute(r, parts[4]);
    scope_close(r);
    return flow;
}
