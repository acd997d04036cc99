/* source_read.c: reads a source's samples. Nothing is mapped, so a file takes no memory,
 * and one that shrinks gives an error and not a signal. */
#include "sources/source_read.h"

#include <math.h>
#include <stdio.h>
#include <xxhash.h>

#include "os/file.h"
#include "rows/targets.h"

int reader_confirm(struct reader *reader, struct error *err)
{
    return reader->file ? pin_confirm(reader->file->stored, reader->fd, err) : 0;
}

void reader_close(struct reader *reader)
{
    if (reader->file)
        pin_close(reader->file->stored, reader->fd);
    reader->file = NULL;
}

static int reader_open(struct reader *reader, const struct data_file *file, struct error *err)
{
    if (reader->file == file)
        return 0;
    TRY(reader_confirm(reader, err));
    reader_close(reader);
    TRY(pin_open(file->stored, &reader->fd, err));
    reader->file = file;
    return 0;
}

int reader_finish(struct reader *reader, int status, struct error *err)
{
    status |= reader_confirm(reader, err);
    reader_close(reader);
    return status;
}

static const struct data_file *file_holding(const struct source *source, int64_t unit)
{
    int low = 0, high = source->files.count - 1;

    while (low < high) {
        int middle = (low + high) / 2;

        if (source->files.at[middle].units.end <= unit)
            low = middle + 1;
        else
            high = middle;
    }
    return &source->files.at[low];
}

struct sample_place source_place(const struct source *source, int64_t sample)
{
    bool is_stream = source->kind == SOURCE_STREAM;
    int64_t unit = source->units.begin + sample * (is_stream ? source->seq_len : 1);
    const struct data_file *file = file_holding(source, unit);

    return (struct sample_place){.path = file->path,
                                 .unit = is_stream                        ? "token"
                                         : source->kind == SOURCE_TENSORS ? "row"
                                         : source->is_paired              ? "pair"
                                                                          : "example",
                                 .number = unit - file->units.begin + 1};
}

static int out_of_range(const struct data_file *file, const struct data_input *input, int64_t id,
                        int64_t unit, struct error *err)
{
    char place[256];

    if (file->format == FORMAT_TENSORS)
        snprintf(place, sizeof place, "row %" PRId64 " of %s", unit, input->name);
    else if (file->cached.path)
        snprintf(place, sizeof place, "token %" PRId64, unit);
    else
        snprintf(place, sizeof place, "token %" PRId64 ", at byte %" PRId64 ",", unit,
                 file->layout.offset + unit * file->layout.width);
    if (!input->limit)
        return FAIL(err, IN_FILE(file->path), "%s holds %" PRId64 ", which is no id", place, id);
    return FAIL(err, IN_FILE(file->path),
                "%s holds the id %" PRId64 ", but %s has %" PRId64
                " entries, counted from 0; enlarge it, or check %s",
                place, id, input->limited_by->path, input->limit,
                file->format == FORMAT_TENSORS ? "the data"
                : format_is_text(file->format) ? "data.tokenizer"
                                               : "data.format");
}

static inline int64_t id_at(const void *raw, struct token_layout layout, int64_t i)
{
    switch (layout.width) {
    case 1:
        return layout.is_signed ? ((const int8_t *)raw)[i] : (int)((const uint8_t *)raw)[i];
    case 2:
        return layout.is_signed ? ((const int16_t *)raw)[i] : (int)((const uint16_t *)raw)[i];
    case 4:
        return layout.is_signed ? ((const int32_t *)raw)[i] : (int64_t)((const uint32_t *)raw)[i];
    default:
        return ((const int64_t *)raw)[i];
    }
}

int read_chunk(struct reader *reader, const struct data_file *file, int64_t first, int64_t count,
               const struct data_input *input, int32_t *out, struct error *err)
{
    struct token_layout layout = file->layout;
    int64_t raw[CHUNK], marks = cache_examples(&file->cached.header) ? ANSWER_BIT : 0;
    uint64_t limit = input->limit ? (uint64_t)input->limit : INT32_MAX;

    TRY(reader_open(reader, file, err));
    TRY(file_read_at(reader->fd, file->stored->path, raw, count * layout.width,
                     layout.offset + first * layout.width, err));
    for (int64_t i = 0; i < count; i++) {
        int64_t id = id_at(raw, layout, i);

        if ((uint64_t)(id & ~marks) >= limit)
            return out_of_range(file, input, id & ~marks, first + i, err);
        out[i] = (int32_t)id;
    }
    return 0;
}

static int read_tokens(struct reader *reader, const struct source *source, struct range tokens,
                       const struct data_input *input, int32_t *out, struct error *err)
{
    for (int64_t at = tokens.begin; at < tokens.end;) {
        const struct data_file *file = file_holding(source, at);
        int64_t count = MIN(MIN(tokens.end, file->units.end) - at, CHUNK);

        TRY(read_chunk(reader, file, at - file->units.begin, count, input, out + at - tokens.begin,
                       err));
        at += count;
    }
    return 0;
}

/* Every file has every input, as the dataset has checked. */
static const struct stored_tensor *tensor_named(const struct data_file *file, const char *name)
{
    const struct stored_tensor *tensor = file->tensors.at;

    while (!same_text(tensor->name, name))
        tensor++;
    return tensor;
}

int read_rows(struct reader *reader, const struct data_file *file, const struct data_input *input,
              struct box box, void *out, struct error *err)
{
    const struct stored_tensor *tensor = tensor_named(file, input->name);
    int64_t count = box_count(&box), first = box.at[0].begin;
    int64_t row_length = count / range_size(box.at[0]);
    const int32_t *ids = out;
    const float *reals = out;

    TRY(reader_open(reader, file, err));
    TRY(safetensors_read(reader->fd, tensor, &box, &box, out, err));
    for (int64_t i = 0; input->limit && i < count; i++)
        if (ids[i] >= input->limit || (ids[i] < 0 && input->is_id))
            return out_of_range(file, input, ids[i], first + i / row_length, err);
    for (int64_t i = 0, checked = stored_is_integer(tensor) ? 0 : count; i < checked; i++)
        if (!isfinite(reals[i]))
            return FAIL(err, IN_FILE(file->path),
                        "row %" PRId64 " of %s holds %s; mend or remove that row",
                        first + i / row_length, input->name,
                        isnan(reals[i]) ? "a NaN" : "an infinity, or a number too large for fp32");
    return 0;
}

static int read_row(struct reader *reader, const struct source *source, int64_t row,
                    const struct data_input *input, struct box box, void *out, struct error *err)
{
    const struct data_file *file = file_holding(source, row);

    row -= file->units.begin;
    box.at[0] = (struct range){row, row + 1};
    return read_rows(reader, file, input, box, out, err);
}

int read_examples(struct reader *reader, const struct data_file *file, int64_t first, int64_t count,
                  struct example *examples, struct error *err)
{
    TRY(reader_open(reader, file, err));
    TRY(file_read_at(reader->fd, file->cached.path, examples, count * (int64_t)sizeof *examples,
                     cache_example_offset(&file->cached.header, first), err));
    for (int64_t i = 0; i < count; i++)
        if (examples[i].start < 0 || examples[i].length < 1 ||
            examples[i].start > file->layout.count - examples[i].length)
            return FAIL(err, IN_FILE(file->cached.path), "the cache entry is damaged; remove it");
    return 0;
}

/* A sample's one or two, each cut to the ids that seq_len keeps. Leaves their file open. */
static int find_examples(struct reader *reader, const struct source *source, int64_t sample,
                         struct example examples[2], struct error *err)
{
    int64_t row = source->units.begin + sample, count = source_examples(source);
    const struct data_file *file = file_holding(source, row);

    TRY(read_examples(reader, file, (row - file->units.begin) * count, count, examples, err));
    for (int i = 0; i < count; i++)
        examples[i].length = (int32_t)MIN(examples[i].length, source->seq_len + 1);
    return 0;
}

/* Of the open file. The example has all these positions. */
static int read_ids(struct reader *reader, struct example example, const struct data_input *input,
                    struct range positions, int32_t *out, struct error *err)
{
    bool is_targets = input->role == INPUT_TARGETS;
    int64_t first = example.start + is_targets + positions.begin, count = range_size(positions);

    for (int64_t at = 0; at < count; at += CHUNK)
        TRY(read_chunk(reader, reader->file, first + at, MIN(CHUNK, count - at), input, out + at,
                       err));
    for (int64_t i = 0; i < count; i++)
        out[i] = is_targets && !(out[i] & ANSWER_BIT) ? -1 : out[i] & ~ANSWER_BIT;
    return 0;
}

static int32_t side_at(int example, int64_t position)
{
    return example > 0 ? SIDE_REJECTED : position > 0 ? SIDE_CHOSEN : SIDE_FIRST;
}

/* Padding goes by position alone, so an end token with the padding's id is still a target. */
static int read_sample_of_examples(struct reader *reader, const struct source *source,
                                   int64_t sample, const struct data_input *input,
                                   struct range wanted, int32_t *out, struct error *err)
{
    struct example examples[2];
    int64_t start = 0;

    TRY(find_examples(reader, source, sample, examples, err));
    for (int e = 0; e < source_examples(source); start += examples[e++].length - 1) {
        struct range own = {MAX(wanted.begin - start, 0),
                            MIN(wanted.end - start, examples[e].length - 1)};

        if (own.begin >= own.end)
            continue;
        if (input->role == INPUT_TOKENS || input->role == INPUT_TARGETS)
            TRY(read_ids(reader, examples[e], input, own, out + start + own.begin - wanted.begin,
                         err));
        else
            for (int64_t t = own.begin; t < own.end; t++)
                out[start + t - wanted.begin] =
                    input->role == INPUT_SIDES ? side_at(e, t) : (int32_t)t;
    }
    for (int64_t t = MAX(start, wanted.begin); t < wanted.end; t++)
        out[t - wanted.begin] = input->role == INPUT_TARGETS ? -1 : 0;
    return 0;
}

/* A position counts from its document's start, so the sample is read from its own. */
static int read_positions(struct reader *reader, const struct source *source, int64_t first_token,
                          struct range wanted, int32_t *out, struct error *err)
{
    const struct data_input any_id = {.role = INPUT_TOKENS};
    int32_t ids[CHUNK] = {0}, position = 0;

    for (int64_t at = 0; at < wanted.end; at += CHUNK) {
        int64_t count = MIN(CHUNK, wanted.end - at);
        struct range tokens = {.begin = first_token + at, .end = first_token + at + count};

        TRY(read_tokens(reader, source, tokens, &any_id, ids, err));
        for (int64_t i = 0; i < count; i++) {
            if (at + i >= wanted.begin)
                out[at + i - wanted.begin] = position;
            position = ids[i] == source->end_token ? 0 : position + 1;
        }
    }
    return 0;
}

static int read_stream(struct reader *reader, const struct source *source, int64_t sample,
                       const struct data_input *input, struct range wanted, int32_t *out,
                       struct error *err)
{
    int64_t first = source->units.begin + sample * source->seq_len + (input->role == INPUT_TARGETS);
    struct range tokens = {.begin = first + wanted.begin, .end = first + wanted.end};

    if (input->role == INPUT_POSITIONS)
        return read_positions(reader, source, first, wanted, out, err);
    return read_tokens(reader, source, tokens, input, out, err);
}

int source_read(struct reader *reader, const struct source *source, int64_t sample,
                const struct data_input *input, struct box box, void *out, struct error *err)
{
    if (source->kind == SOURCE_TENSORS)
        return read_row(reader, source, source->units.begin + sample, input, box, out, err);
    if (source->kind == SOURCE_EXAMPLES)
        return read_sample_of_examples(reader, source, sample, input, box.at[1], out, err);
    return read_stream(reader, source, sample, input, box.at[1], out, err);
}

int source_length(struct reader *reader, const struct source *source, int64_t sample,
                  int64_t *positions, struct error *err)
{
    struct example examples[2];

    *positions = source->seq_len;
    if (source->kind != SOURCE_EXAMPLES)
        return 0;
    TRY(find_examples(reader, source, sample, examples, err));
    *positions = examples[0].length - 1 + (source->is_paired ? examples[1].length - 1 : 0);
    return 0;
}

/* Checkpoints store these keys, so the way that they are made must not change. */
int source_pair_key(struct reader *reader, const struct source *source, int64_t sample,
                    uint64_t *key, struct error *err)
{
    const struct data_input any_id = {.role = INPUT_TOKENS};
    struct example examples[2];
    int32_t ids[CHUNK];

    *key = 0;
    TRY(find_examples(reader, source, sample, examples, err));
    for (int e = 0; e < source_examples(source); e++)
        for (int64_t at = 0; at < examples[e].length; at += CHUNK) {
            int64_t count = MIN(CHUNK, examples[e].length - at);

            TRY(read_chunk(reader, reader->file, examples[e].start + at, count, &any_id, ids, err));
            *key = XXH3_64bits_withSeed(ids, (size_t)count * sizeof *ids, *key);
        }
    *key |= 1;
    return 0;
}
