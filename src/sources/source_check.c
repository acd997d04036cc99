/* source_check.c: holds a source's numbers against the model's limits, before the first step. */
#include "graph/op.h"
#include "sources/source_read.h"

/* The start of a larger file is checked too, which shows a wrong width or tokenizer at once. */
static const int64_t MOST_CHECKED_BYTES = GIB, CHECKED_OF_LARGER = MIB;

struct check {
    struct reader reader;
    const struct source *source;
    int part, parts;
    int64_t budget;
    struct error *err;
};

static struct range own_share(struct check *c, struct range units, int64_t unit_bytes)
{
    struct range share = even_piece(range_size(units), c->parts, c->part);
    int64_t count = MIN(range_size(share), c->budget / unit_bytes);

    c->budget -= count * unit_bytes;
    return (struct range){units.begin + share.begin, units.begin + share.begin + count};
}

static int check_tokens(struct check *c, const struct data_file *file,
                        const struct data_input *input)
{
    struct token_layout layout = file->layout;
    struct range tokens = units_in_use(c->source, file);
    int32_t ids[CHUNK];

    if (file->cached.path && file->cached.header.largest < input->limit)
        return 0;
    if (c->source->kind == SOURCE_EXAMPLES)
        tokens = (struct range){0, layout.count};
    if (layout.count * layout.width > MOST_CHECKED_BYTES)
        tokens.end = MIN(tokens.end, tokens.begin + CHECKED_OF_LARGER / layout.width);
    tokens = own_share(c, tokens, layout.width);
    for (int64_t at = tokens.begin; at < tokens.end; at += CHUNK)
        TRY(read_chunk(&c->reader, file, at, MIN(CHUNK, tokens.end - at), input, ids, c->err));
    return 0;
}

/* Reads some of a file's rows, many at a time. With `found`, only until one has a target. */
static int scan_rows(struct reader *reader, const struct data_file *file,
                     const struct data_input *input, struct range rows, bool *found,
                     struct error *err)
{
    const struct shape *shape = &input->value->shape;
    int64_t length = shape_count(shape), run = ceil_div(CHUNK, length);
    struct box box = box_whole(shape->ndims, shape->dim);
    struct arena arena = {0};
    int32_t *numbers = NEW_ARRAY(&arena, int32_t, run * length);
    int status = 0;

    for (int64_t row = rows.begin; status == 0 && row < rows.end && !(found && *found);
         row += run) {
        box.at[0] = (struct range){row, MIN(row + run, rows.end)};
        status = read_rows(reader, file, input, box, numbers, err);
        for (int64_t i = 0, count = box_count(&box); found && i < count; i++)
            *found |= numbers[i] >= 0;
    }
    arena_free(&arena);
    return status;
}

static int check_rows(struct check *c, const struct data_file *file, const struct data_input *input)
{
    int64_t row_bytes = 4 * shape_count(&input->value->shape);
    struct range rows = units_in_use(c->source, file);

    if (!input->limit && range_size(rows) * row_bytes > MOST_CHECKED_BYTES)
        rows.end = rows.begin + ceil_div(CHECKED_OF_LARGER, row_bytes);
    return scan_rows(&c->reader, file, input, own_share(c, rows, row_bytes), NULL, c->err);
}

static bool is_read(const struct graph *graph, const struct data_input *input)
{
    EACH (node, graph->nodes)
        EACH_INPUT (i, node)
            if (node->in[i]->input == input)
                return true;
    return false;
}

static int check_tensors(struct check *c, const struct graph *graph)
{
    EACH (input, graph->inputs) {
        if (!input->limit && (input->value->dtype == DTYPE_I32 || !is_read(graph, input)))
            continue;
        for (int i = 0; i < c->source->files.count; i++)
            TRY(check_rows(c, &c->source->files.at[i], input));
    }
    return 0;
}

/* Tokens and targets are the same ids, so they are read once, for the lower limit. */
static int check_ids(struct check *c, const struct graph *graph)
{
    const struct data_input *strictest = NULL;

    EACH (input, graph->inputs) {
        bool is_misused = (input->role == INPUT_TOKENS && input->is_target) ||
                          (input->role == INPUT_TARGETS && input->is_id);

        if (c->source->kind == SOURCE_EXAMPLES && is_misused)
            return FAIL(c->err, c->source->files.at[0].named_at,
                        "examples are padded, so a model may only embed `tokens`, and only score "
                        "`targets`");
        if (input->limit && input->role != INPUT_SIDES &&
            (!strictest || input->limit < strictest->limit))
            strictest = input;
    }
    for (int i = 0; strictest && i < c->source->files.count; i++)
        TRY(check_tokens(c, &c->source->files.at[i], strictest));
    return 0;
}

int source_check(const struct source *source, const struct graph *graph, int part, int parts,
                 int64_t *budget, struct error *err)
{
    struct check check = {.reader = {.file = NULL},
                          .source = source,
                          .part = part,
                          .parts = parts,
                          .budget = *budget,
                          .err = err};
    int status =
        source->kind == SOURCE_TENSORS ? check_tensors(&check, graph) : check_ids(&check, graph);

    *budget = check.budget;
    return reader_finish(&check.reader, status, err);
}

/* Every element is a target of mse. */
int source_has_targets(const struct source *source, const struct graph *graph, bool *found,
                       struct error *err)
{
    struct reader reader = {.file = NULL};
    int status = 0;

    *found = true;
    EACH (input, graph->inputs)
        *found &= !input->is_target;
    EACH (node, graph->nodes)
        *found |= node->op->loss == LOSS_OVER_ELEMENTS;
    EACH (input, graph->inputs)
        for (int i = 0; input->is_target && status == 0 && !*found && i < source->files.count;
             i++) {
            const struct data_file *file = &source->files.at[i];

            status = scan_rows(&reader, file, input, units_in_use(source, file), found, err);
        }
    return reader_finish(&reader, status, err);
}
