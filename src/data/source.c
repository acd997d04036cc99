/* source.c: opens a source's files, and reads and checks its samples. */
#include "data/source.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"

enum { CHUNK = 16384 };
/* For each rank, before the first step; about a second. The rest is checked as it is read. */
static const int64_t MOST_CHECKED_AT_START = 256 * MIB;

static int open_characters(struct arena *arena, struct data_file *file,
                           const struct tokenizer *tokenizer, int64_t *count, struct error *err)
{
    struct arena scratch = {0};
    int32_t *ids = NULL;
    char *text;
    int status = file_read(&scratch, file->path, file->named_at, &text, &file->bytes, err);

    if (status == 0)
        status = tokenizer_encode(
            arena, tokenizer, (struct document){file->path, text, file->bytes}, &ids, count, err);
    file->ids = ids;
    arena_free(&scratch);
    return status;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct stored_tensor *)a)->name, ((const struct stored_tensor *)b)->name);
}

static int open_tensors(struct arena *arena, struct data_file *file, int64_t *rows,
                        struct error *err)
{
    TRY(safetensors_list(arena, file->path, file->named_at, &file->tensors, err));
    if (file->tensors.count == 0)
        return FAIL(err, IN_FILE(file->path), "the file holds no tensor");
    qsort(file->tensors.at, (size_t)file->tensors.count, sizeof *file->tensors.at, by_name);
    *rows = file->tensors.at[0].box.at[0].end;
    EACH (tensor, file->tensors) {
        if (box_count(&tensor.box) == 0 || tensor.box.ndims == 0)
            return FAIL(err, IN_FILE(file->path), "%s is %s; each tensor needs one row per sample",
                        tensor.name, box_format(&tensor.box).text);
        if (tensor.box.at[0].end != *rows)
            return FAIL(err, IN_FILE(file->path),
                        "%s has %" PRId64 " rows and %s has %" PRId64
                        "; each tensor needs one row per sample",
                        file->tensors.at[0].name, *rows, tensor.name, tensor.box.at[0].end);
    }
    return 0;
}

/* Files that would be read without complaint, and wrongly. */
static int check_signature(int fd, const struct data_file *file, struct error *err)
{
    char start[8] = "";

    TRY(file_read_at(fd, file->path, start, MIN(file->bytes, (int64_t)sizeof start - 1), 0, err));
    if (starts_with(start, "\x93NUMPY"))
        return FAIL(err, IN_FILE(file->path),
                    "a NumPy file has a header; write bare ids with tofile()");
    if (file->format == FORMAT_TEXT &&
        (starts_with(start, "\xff\xfe") || starts_with(start, "\xfe\xff")))
        return FAIL(err, IN_FILE(file->path), "the text is UTF-16; convert it to UTF-8");
    return 0;
}

static int open_file(struct arena *arena, struct data_file *file, const struct tokenizer *tokenizer,
                     int64_t *units, struct error *err)
{
    int fd;

    if (strpbrk(file->path, "*?") && !path_exists(file->path))
        return FAIL(err, file->named_at, "no file matches %s", file->path);
    TRY(file_open(file->path, file->named_at, &fd, &file->bytes, err));

    int status = check_signature(fd, file, err);
    close(fd);
    TRY(status);
    if (file->format == FORMAT_TENSORS)
        return open_tensors(arena, file, units, err);
    if (file->format == FORMAT_TEXT && tokenizer->kind == TOKENIZER_CHARS)
        return open_characters(arena, file, tokenizer, units, err);
    file->token_bytes = file->format == FORMAT_TEXT ? 1 : file->format == FORMAT_U16 ? 2 : 4;
    *units = file->bytes / file->token_bytes;
    if (file->bytes % file->token_bytes != 0)
        return FAIL(err, IN_FILE(file->path),
                    "its size, %" PRId64
                    " bytes, is no multiple of %d; it is cut short, or data.format is wrong",
                    file->bytes, file->token_bytes);
    return 0;
}

int source_open(struct arena *arena, struct source *source, int64_t seq_len,
                const struct tokenizer *tokenizer, struct error *err)
{
    source->seq_len = seq_len;
    for (int i = 0; i < source->files.count; i++) {
        struct data_file *file = &source->files.at[i];
        int64_t units = 0;

        TRY(open_file(arena, file, tokenizer, &units, err));
        file->units = (struct range){source->units.end, source->units.end + units};
        source->units.end += units;
    }
    return 0;
}

void reader_close(struct reader *reader)
{
    if (reader->file)
        close(reader->fd);
    reader->file = NULL;
}

static int reader_open(struct reader *reader, const struct data_file *file, struct error *err)
{
    int64_t size;

    if (reader->file == file)
        return 0;
    reader_close(reader);
    TRY(file_open(file->path, NOWHERE, &reader->fd, &size, err));
    reader->file = file;
    return 0;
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

static int out_of_range(const struct data_file *file, const struct data_input *input, int64_t id,
                        int64_t unit, struct error *err)
{
    bool is_row = file->format == FORMAT_TENSORS;

    return FAIL(err, IN_FILE(file->path),
                "%s %" PRId64 "%s%s holds the id %" PRId64 ", but %s has %" PRId64
                " entries, counted from 0; enlarge it, or check %s",
                is_row ? "row" : "token", unit, is_row ? " of " : "", is_row ? input->name : "", id,
                input->limited_by->path, input->limit, is_row ? "the data" : "data.format");
}

/* At most CHUNK tokens of one file. */
static int read_chunk(struct reader *reader, const struct data_file *file, int64_t first,
                      int64_t count, const struct data_input *input, int32_t *out,
                      struct error *err)
{
    union {
        uint8_t u8[CHUNK];
        uint16_t u16[CHUNK];
        uint32_t u32[CHUNK];
    } raw;
    int width = file->token_bytes;

    if (!file->ids) {
        TRY(reader_open(reader, file, err));
        TRY(file_read_at(reader->fd, file->path, &raw, count * width, first * width, err));
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t id = file->ids    ? (int64_t)file->ids[first + i]
                     : width == 1 ? (int64_t)raw.u8[i]
                     : width == 2 ? (int64_t)raw.u16[i]
                                  : (int64_t)raw.u32[i];

        if (input->limit && id >= input->limit)
            return out_of_range(file, input, id, first + i, err);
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

static int read_row(struct reader *reader, const struct source *source, int64_t row,
                    const struct data_input *input, struct box box, void *out, struct error *err)
{
    const struct data_file *file = file_holding(source, row);
    const int32_t *ids = out;

    row -= file->units.begin;
    box.at[0] = (struct range){row, row + 1};
    TRY(reader_open(reader, file, err));
    TRY(safetensors_read(reader->fd, &file->tensors.at[input->index], &box, &box, out, err));
    for (int64_t i = 0, count = box_count(&box); input->limit && i < count; i++)
        if (ids[i] >= input->limit || (ids[i] < 0 && input->is_id))
            return out_of_range(file, input, ids[i], row, err);
    return 0;
}

int source_read(struct reader *reader, const struct source *source, int64_t sample,
                const struct data_input *input, struct box box, void *out, struct error *err)
{
    if (!source->seq_len)
        return read_row(reader, source, source->units.begin + sample, input, box, out, err);

    /* `targets` is input 1, and lies one token on. */
    int64_t first = source->units.begin + sample * source->seq_len + input->index;
    return read_tokens(reader, source,
                       (struct range){first + box.at[1].begin, first + box.at[1].end}, input, out,
                       err);
}

int source_check(struct reader *reader, const struct source *source, const struct data_input *input,
                 int part, int parts, struct error *err)
{
    struct arena arena = {0};
    const struct shape *shape = &input->value->shape;
    struct range share = even_piece(range_size(source->units), parts, part);
    int64_t stride = source->seq_len ? CHUNK : 1, row_count = shape_count(shape);
    int32_t *ids = NEW_ARRAY(&arena, int32_t, MAX(row_count, CHUNK));
    int64_t begin = source->units.begin + share.begin;
    int64_t most = MOST_CHECKED_AT_START / (source->seq_len ? 1 : MAX(row_count, 256));
    int64_t end = begin + MIN(range_size(share), most);
    int status = 0;

    for (int64_t at = begin; status == 0 && input->limit && at < end; at += stride)
        status = source->seq_len
                     ? read_tokens(reader, source, (struct range){at, MIN(at + stride, end)}, input,
                                   ids, err)
                     : read_row(reader, source, at, input, box_whole(shape->ndims, shape->dim), ids,
                                err);
    arena_free(&arena);
    return status;
}

int source_fingerprint(const struct source *source, uint64_t *fingerprint, struct error *err)
{
    int blocks = MAX(FINGERPRINT_BLOCKS / source->files.count, 2);

    *fingerprint = 0;
    EACH (file, source->files)
        TRY(file_fingerprint(file.path, blocks, fingerprint, err));
    return 0;
}
