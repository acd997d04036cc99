/* execute.c: statements, and the rendering of a whole template. */
#include "jinja/evaluate.h"

struct object execute_captured(struct rendering *r, const struct term *block)
{
    struct builder text = {0}, *outer = r->walk->out;

    r->walk->out = &text;
    execute(r, block);
    r->walk->out = outer;
    return object_of_string(builder_finish(r, &text));
}

static enum flow run_block(struct rendering *r, const struct term *block)
{
    enum flow flow = FLOW_ON;

    for (int i = 0; i < block->operands.count && flow == FLOW_ON && !r->failed; i++)
        flow = execute(r, block->operands.at[i]);
    return flow;
}

static enum flow run_if(struct rendering *r, const struct term *term)
{
    int i = 0, count = term->operands.count;

    while (i + 1 < count && !object_is_true(evaluate(r, term->operands.at[i])))
        i += 2;
    return i < count ? execute(r, term->operands.at[MIN(i + 1, count - 1)]) : FLOW_ON;
}

/* No value sees the names that the others are given. */
static enum flow run_with(struct rendering *r, const struct term *term)
{
    object_list values = {0};
    struct scope scope;

    for (int i = 2; i < term->operands.count; i += 2)
        items_add(r, &values, evaluate(r, term->operands.at[i]));
    scope_open(r, &scope, scope_serial(r));
    EACH (value, values)
        scope_assign(r, term->operands.at[1 + 2 * value_index], value);

    enum flow flow = execute(r, term->operands.at[0]);
    scope_close(r);
    return flow;
}

static void run_generation(struct rendering *r, const struct term *term)
{
    struct builder *out = r->walk->out;
    int first = out->spans.count;

    builder_add(r, out, object_str(r, evaluate(r, term)));
    for (int i = first; i < out->spans.count; i++)
        out->spans.at[i].is_generated = true;
}

static enum flow dispatch(struct rendering *r, const struct term *term)
{
    switch (term->kind) {
    case TERM_BLOCK:
        return run_block(r, term);
    case TERM_IF:
        return run_if(r, term);
    case TERM_FOR:
        return loop_run(r, term);
    case TERM_WITH:
        return run_with(r, term);
    case TERM_BREAK:
        return FLOW_BREAK;
    case TERM_CONTINUE:
        return FLOW_CONTINUE;
    case TERM_SET:
        scope_assign(r, term->operands.at[0], evaluate(r, term->operands.at[1]));
        return FLOW_ON;
    case TERM_GENERATION:
        run_generation(r, term);
        return FLOW_ON;
    default:
        assert(term->kind == TERM_PRINT);
        builder_add(r, r->walk->out, object_str(r, evaluate(r, term->operands.at[0])));
        return FLOW_ON;
    }
}

enum flow execute(struct rendering *r, const struct term *statement)
{
    if (!statement || !rendering_enter(r))
        return FLOW_ON;
    r->loc.line = statement->line;

    enum flow flow = dispatch(r, statement);
    rendering_leave(r);
    return flow;
}

int template_render(struct arena *arena, const struct template *template, json_t *variables,
                    struct rendered *rendered, struct error *err)
{
    struct rendering r = rendering_start(arena, template->file, err);
    struct builder out = {0};
    struct walk walk = {
        .given = object_of_variables(&r, variables).dict, .out = &out, .round_index = INT64_MIN};
    struct scope scope;

    r.walk = &walk;
    scope_open(&r, &scope, 0);
    execute(&r, template->body);
    turns_finish(&out);
    *rendered = (struct rendered){
        .text = text_of_bytes(out.text), .spans = out.spans.at, .span_count = out.spans.count};
    return r.failed ? -1 : 0;
}
