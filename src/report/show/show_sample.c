/* show_sample.c: reads a sample's inputs as the feed does, and turns them back into text. */
#include "report/show/show_sample.h"

#include "text/escape.h"
#include "text/json_text.h"

enum { IGNORED_LABEL = -100, MOST_SHOWN_ELEMENTS = 64 };

/* A stream's sample, an example, or a side of a pair. */
struct passage_view {
    const char *side; /* "chosen" or "rejected"; else NULL */
    token_list ids, labels;
};

/* A row of each tensor, or else passages. */
struct sample_view {
    struct arena arena;
    struct reader reader;
    const struct dataset *dataset;
    struct sample sample;
    LIST(struct passage_view) passages;
    LIST(const void *) tensors; /* by input */
    int tokens, targets;
};

static int read_input(struct sample_view *v, struct data_input input, struct box box,
                      int32_t **numbers, struct error *err)
{
    *numbers = NEW_ARRAY(&v->arena, int32_t, box_count(&box));
    return source_read(&v->reader, v->sample.source, v->sample.index, &input, box, *numbers, err);
}

static void add_token(struct sample_view *v, struct passage_view *passage, int32_t id, bool counts)
{
    PUSH(&v->arena, passage->ids, id);
    PUSH(&v->arena, passage->labels, counts ? id : IGNORED_LABEL);
    v->tokens++;
    v->targets += counts;
}

/* The last token is no input, so the batch holds it only if it is a target. */
static void add_passage(struct sample_view *v, const char *side, const int32_t *tokens,
                        const int32_t *targets, struct range positions)
{
    struct passage_view passage = {.side = side};

    for (int64_t t = positions.begin; t < positions.end; t++)
        add_token(v, &passage, tokens[t], t > positions.begin && targets[t - 1] >= 0);
    if (range_size(positions) > 0 && targets[positions.end - 1] >= 0)
        add_token(v, &passage, targets[positions.end - 1], true);
    PUSH(&v->arena, v->passages, passage);
}

static int read_passages(struct sample_view *v, struct error *err)
{
    int32_t *tokens, *targets, *sides;
    int64_t length, middle = 0;

    TRY(source_length(&v->reader, v->sample.source, v->sample.index, &length, err));

    struct box box = box_whole(2, (const int64_t[]){1, length});
    TRY(read_input(v, (struct data_input){.role = INPUT_TOKENS}, box, &tokens, err));
    TRY(read_input(v, (struct data_input){.role = INPUT_TARGETS}, box, &targets, err));
    if (!v->sample.source->is_paired) {
        add_passage(v, NULL, tokens, targets, (struct range){0, length});
        return 0;
    }
    TRY(read_input(v, (struct data_input){.role = INPUT_SIDES}, box, &sides, err));
    while (middle < length && sides[middle] != SIDE_REJECTED)
        middle++;
    add_passage(v, "chosen", tokens, targets, (struct range){0, middle});
    add_passage(v, "rejected", tokens, targets, (struct range){middle, length});
    return 0;
}

static int read_tensors(struct sample_view *v, struct error *err)
{
    EACH (spec, v->dataset->spec.inputs) {
        int32_t *numbers;

        TRY(read_input(v, (struct data_input){.name = spec.name, .role = INPUT_TENSOR},
                       box_whole(spec.shape.ndims, spec.shape.dim), &numbers, err));
        PUSH(&v->arena, v->tensors, numbers);
    }
    return 0;
}

static int read_view(struct sample_view *v, struct error *err)
{
    int status = (v->sample.source->kind == SOURCE_TENSORS ? read_tensors : read_passages)(v, err);

    status |= reader_confirm(&v->reader, err);
    reader_close(&v->reader);
    return status;
}

/* Without a tokenizer, the ids stand for themselves. NO_TOKEN ends the text. */
static struct document text_of_id(struct arena *arena, struct decoder *decoder, int32_t id)
{
    if (id == NO_TOKEN && decoder->tokenizer->kind == TOKENIZER_NONE)
        return text_of("");
    if (id != NO_TOKEN && id >= tokenizer_size(decoder->tokenizer))
        return text_of(arena_printf(arena, "[%d]", id));
    return decoder_next(arena, decoder, id);
}

struct margin {
    FILE *out;
    bool is_open, is_target; /* of the line that is being written */
};

static void end_line(struct margin *margin)
{
    if (margin->is_open)
        fputc('\n', margin->out);
    margin->is_open = false;
}

static void print_text(struct margin *margin, struct document text, bool is_target)
{
    for (int64_t i = 0; i < text.size; i++) {
        if (is_target != margin->is_target)
            end_line(margin);
        if (!margin->is_open)
            fprintf(margin->out, "%8s |", is_target ? "target" : "");
        margin->is_open = true;
        margin->is_target = is_target;
        if (text.text[i] == '\n') {
            fputs("\\n", margin->out);
            end_line(margin);
        } else {
            fputc(text.text[i], margin->out);
        }
    }
}

static void print_passage(FILE *out, struct sample_view *v, struct passage_view passage)
{
    struct decoder decoder = {.tokenizer = &v->dataset->tokenizer};
    struct margin margin = {.out = out};

    if (passage.side)
        fprintf(out, "  %s:\n", passage.side);
    EACH (id, passage.ids)
        print_text(&margin, text_of_id(&v->arena, &decoder, id), passage.labels.at[id_index] >= 0);
    print_text(&margin, text_of_id(&v->arena, &decoder, NO_TOKEN), margin.is_target);
    end_line(&margin);
}

static double element_of(const struct input_spec *spec, const void *numbers, int64_t index)
{
    return spec->dtype == DTYPE_I32 ? (double)((const int32_t *)numbers)[index]
                                    : (double)((const float *)numbers)[index];
}

static void print_tensor(FILE *out, const struct input_spec *spec, const void *numbers)
{
    int64_t count = shape_count(&spec->shape);

    fprintf(out, "  %s:", spec->name);
    for (int64_t i = 0; i < MIN(count, MOST_SHOWN_ELEMENTS); i++)
        fprintf(out, spec->dtype == DTYPE_I32 ? " %.0f" : " %.4g", element_of(spec, numbers, i));
    if (count > MOST_SHOWN_ELEMENTS)
        fprintf(out, " and %" PRId64 " more", count - MOST_SHOWN_ELEMENTS);
    fputc('\n', out);
}

static void print_view(FILE *out, struct sample_view *v, const char *title)
{
    struct sample_place place = source_place(v->sample.source, v->sample.index);

    fprintf(out, "%s: %s, %s %" PRId64, title, escape_line(&v->arena, place.path), place.unit,
            place.number);
    if (v->passages.count)
        fprintf(out, "; %d tokens, of which %d count in the loss", v->tokens, v->targets);
    fputc('\n', out);
    EACH (passage, v->passages)
        print_passage(out, v, passage);
    EACH (numbers, v->tensors)
        print_tensor(out, &v->dataset->spec.inputs.at[numbers_index], numbers);
}

int show_sample(FILE *out, const struct dataset *dataset, struct sample sample, const char *title,
                struct error *err)
{
    struct sample_view view = {.dataset = dataset, .sample = sample};
    int status = read_view(&view, err);

    if (status == 0)
        print_view(out, &view, title);
    arena_free(&view.arena);
    return status;
}

static json_t *ids_json(token_list ids)
{
    json_t *list = json_array();

    EACH (id, ids)
        json_array_append_new(list, json_integer(id));
    return list;
}

static json_t *passage_json(struct sample_view *v, struct passage_view passage)
{
    struct decoder decoder = {.tokenizer = &v->dataset->tokenizer};
    byte_list text = {0};

    for (int i = 0; i <= passage.ids.count; i++) {
        struct document more =
            text_of_id(&v->arena, &decoder, i < passage.ids.count ? passage.ids.at[i] : NO_TOKEN);

        bytes_add(&v->arena, &text, more.size ? more.text : "", more.size);
    }
    return json_pack("{s:s%, s:o, s:o}", "text", text.at, (size_t)text.count, "input_ids",
                     ids_json(passage.ids), "labels", ids_json(passage.labels));
}

static json_t *tensors_json(const struct sample_view *v)
{
    json_t *tensors = json_object();

    EACH (spec, v->dataset->spec.inputs) {
        json_t *list = json_array();

        for (int64_t i = 0; i < shape_count(&spec.shape); i++) {
            double number = element_of(&spec, v->tensors.at[spec_index], i);

            json_array_append_new(list, spec.dtype == DTYPE_I32 ? json_integer((json_int_t)number)
                                                                : json_real(number));
        }
        json_object_set_new(tensors, spec.name, list);
    }
    return tensors;
}

static json_t *view_json(struct sample_view *v)
{
    struct sample_place place = source_place(v->sample.source, v->sample.index);
    json_t *row = json_pack("{s:o, s:I}", "file", json_legible(place.path), place.unit,
                            (json_int_t)place.number);

    EACH (passage, v->passages)
        if (passage.side)
            json_object_set_new(row, passage.side, passage_json(v, passage));
        else
            json_object_update_new(row, passage_json(v, passage));
    if (v->tensors.count)
        json_object_set_new(row, "tensors", tensors_json(v));
    return row;
}

int show_sample_json(FILE *out, const struct dataset *dataset, struct sample sample,
                     struct error *err)
{
    struct sample_view view = {.dataset = dataset, .sample = sample};
    int status = read_view(&view, err);

    if (status == 0) {
        json_t *row = view_json(&view);

        json_print_line(out, row, JSON_REAL_PRECISION(9));
        json_decref(row);
    }
    arena_free(&view.arena);
    return status;
}
