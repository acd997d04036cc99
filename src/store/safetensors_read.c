/* safetensors_read.c: the header's checks, and reads that convert as they go. */
#include <jansson.h>
#include <stdlib.h>

#include "os/signature.h"
#include "store/json_file.h"
#include "store/safetensors.h"

enum { LONGEST_HEADER = 100000000, CHUNK = 4096, TILE_COLUMNS = 16, TILE_ROWS = 1024 };

enum number_kind { REAL, BRAIN_REAL, SIGNED, UNSIGNED };

struct stored_type {
    const char *name;
    int size;
    enum number_kind kind;
};

static const struct stored_type types[] = {
    {.name = "F32", .size = 4, .kind = REAL},        {.name = "F16", .size = 2, .kind = REAL},
    {.name = "BF16", .size = 2, .kind = BRAIN_REAL}, {.name = "F64", .size = 8, .kind = REAL},
    {.name = "I64", .size = 8, .kind = SIGNED},      {.name = "I32", .size = 4, .kind = SIGNED},
    {.name = "I16", .size = 2, .kind = SIGNED},      {.name = "I8", .size = 1, .kind = SIGNED},
    {.name = "U64", .size = 8, .kind = UNSIGNED},    {.name = "U32", .size = 4, .kind = UNSIGNED},
    {.name = "U16", .size = 2, .kind = UNSIGNED},    {.name = "U8", .size = 1, .kind = UNSIGNED},
    {.name = "BOOL", .size = 1, .kind = UNSIGNED},
};

struct stored_tensor stored_whole(const char *name, const char *source, struct box box)
{
    return (struct stored_tensor){.name = name, .path = source, .type = &types[0], .box = box};
}

struct stored_tensor stored_drawn(struct arena *arena, const char *name, struct box box,
                                  struct distribution from)
{
    struct stored_tensor tensor = stored_whole(name, "the seed", box);

    tensor.drawn = arena_copy(arena, &from, 1, sizeof from);
    return tensor;
}

bool stored_is_integer(const struct stored_tensor *tensor)
{
    return tensor->type->kind >= SIGNED;
}

enum dtype stored_dtype(const struct stored_tensor *tensor)
{
    if (tensor->is_minus_one)
        return DTYPE_F32;
    if (tensor->type->kind == BRAIN_REAL)
        return DTYPE_BF16;
    return tensor->type->kind == REAL && tensor->type->size == 2 ? DTYPE_F16 : DTYPE_F32;
}

struct stored_tensor stored_rows(const struct stored_tensor *tensor, struct range rows,
                                 bool transposed)
{
    struct stored_tensor part = *tensor;

    part.box.at[0] = (struct range){0, 1};
    part.offset += rows.begin * (transposed ? 1 : box_count(&part.box)) * tensor->type->size;
    part.box.at[0].end = range_size(rows);
    if (transposed) {
        part.box.at[1] = tensor->box.at[0];
        part.column_stride = range_size(tensor->box.at[1]);
    }
    return part;
}

static int read_box(const json_t *shape, const char *origin, struct stored_tensor *t,
                    int64_t *bytes, struct error *err)
{
    if (json_array_size(shape) > MAX_DIMS)
        return FAIL(err, IN_FILE(t->path), "%s has %zu dimensions; at most %d are supported",
                    t->name, json_array_size(shape), MAX_DIMS);
    t->box.ndims = (int)json_array_size(shape);
    *bytes = t->type->size;
    for (int d = 0; d < t->box.ndims; d++) {
        const json_t *size = json_array_get(shape, (size_t)d);
        char *rest = NULL;
        int64_t begin = origin ? strtoll(origin, &rest, 10) : 0, extent = json_integer_value(size);

        origin = rest;
        if (!json_is_integer(size) || extent < 0 || extent > INT64_MAX / 2 || begin < 0 ||
            begin > INT64_MAX / 2 || !checked_mul(*bytes, extent, bytes))
            return FAIL(err, IN_FILE(t->path), "%s has an impossible shape", t->name);
        t->box.at[d] = (struct range){begin, begin + extent};
    }
    return 0;
}

static int read_entry(json_t *entry, const char *origin, struct range data, struct stored_tensor *t,
                      struct error *err)
{
    const char *type_name;
    json_int_t begin, end;
    json_t *shape;
    int64_t bytes;

    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &type_name, "shape", &shape,
                    "data_offsets", &begin, &end) != 0 ||
        !json_is_array(shape))
        return FAIL(err, IN_FILE(t->path), "%s lacks its dtype, shape or data_offsets", t->name);
    for (int i = 0; i < COUNT(types); i++)
        if (same_text(types[i].name, type_name))
            t->type = &types[i];
    if (!t->type)
        return FAIL(err, IN_FILE(t->path),
                    "%s is of type %s; store it as F32, BF16, F16 or integers", t->name, type_name);
    TRY(read_box(shape, origin, t, &bytes, err));
    if (begin < 0 || end < begin || end - begin != bytes)
        return FAIL(err, IN_FILE(t->path), "the offsets of %s do not match its shape", t->name);
    if (end > range_size(data))
        return FAIL(err, IN_FILE(t->path),
                    "the file is cut short: it has %" PRId64 " bytes, and %s lies beyond them",
                    data.end, t->name);
    t->offset = data.begin + begin;
    return 0;
}

static int check_metadata(json_t *metadata, const char *path, struct error *err)
{
    bool is_sound = !metadata || json_is_null(metadata) || json_is_object(metadata);

    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at))
        is_sound &= json_is_string(json_object_iter_value(at));
    return is_sound
               ? 0
               : FAIL(err, IN_FILE(path),
                      "the safetensors header is damaged: __metadata__ must hold only strings");
}

static int read_entries(struct arena *arena, json_t *header, struct held_file *file,
                        struct range data, stored_list *tensors, struct error *err)
{
    json_t *metadata = json_object_get(header, "__metadata__");
    bool has_origins = json_object_get(metadata, "apt-train") != NULL;

    TRY(check_metadata(metadata, file->path, err));
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        struct stored_tensor tensor = {.name = arena_strdup(arena, json_object_iter_key(at)),
                                       .path = file->path,
                                       .file = file};
        const char *origin = json_string_value(json_object_get(metadata, tensor.name));

        if (same_text(tensor.name, "__metadata__"))
            continue;
        TRY(read_entry(json_object_iter_value(at), has_origins ? origin : NULL, data, &tensor,
                       err));
        PUSH(arena, *tensors, tensor);
    }
    return 0;
}

static int64_t stored_end(const struct stored_tensor *t)
{
    return t->offset + box_count(&t->box) * t->type->size;
}

static int by_place(const void *left, const void *right)
{
    const struct stored_tensor *a = left, *b = right;

    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (stored_end(a) > stored_end(b)) - (stored_end(a) < stored_end(b));
}

/* The format has no checksum, so this is all that shows bytes which were lost or let in. Sorts the
 * tensors. */
static int check_filled(struct stored_tensor *tensors, int count, const char *path,
                        struct range data, struct error *err)
{
    int64_t filled = data.begin;

    qsort(tensors, (size_t)count, sizeof *tensors, by_place);
    for (int i = 0; i < count; filled = stored_end(&tensors[i++])) {
        if (tensors[i].offset < filled)
            return FAIL(err, IN_FILE(path), "the file is damaged: %s overlaps %s", tensors[i].name,
                        tensors[i - 1].name);
        if (tensors[i].offset > filled)
            return FAIL(err, IN_FILE(path),
                        "the file is damaged: %" PRId64 " bytes before %s belong to no tensor",
                        tensors[i].offset - filled, tensors[i].name);
    }
    if (filled < data.end)
        return FAIL(err, IN_FILE(path),
                    "the file is damaged: it has %" PRId64
                    " bytes more than its header accounts for; copy or write it again",
                    data.end - filled);
    return 0;
}

/* A header's length, and the first byte of its text. */
struct file_start {
    uint64_t length;
    char first;
};

static int refuse_start(const char *path, struct file_start start, struct error *err)
{
    const struct signature *other = signature_of_file(path);

    if (other && !strstr(other->name, "safetensors"))
        return FAIL(err, IN_FILE(path), "this is %s, and no safetensors file; %s", other->name,
                    other->advice);
    if (start.first == '{' && start.length > LONGEST_HEADER)
        return FAIL(err, IN_FILE(path), "its header claims %" PRIu64 " bytes, and the limit is %d",
                    start.length, LONGEST_HEADER);
    return FAIL(err, IN_FILE(path), "this is no safetensors file, or it is cut short");
}

static int read_header(struct arena *scratch, int fd, const char *path, struct range *data,
                       json_t **header, struct error *err)
{
    struct file_start start = {0};
    json_error_t problem;

    TRY(file_read_at(fd, path, &start, MIN(data->end, (int64_t)sizeof start), 0, err));
    if (!start.first || start.length > LONGEST_HEADER ||
        (int64_t)(start.length + sizeof start.length) > data->end)
        return refuse_start(path, start, err);
    data->begin = (int64_t)(start.length + sizeof start.length);

    int64_t length = (int64_t)start.length;
    char *text = arena_alloc(scratch, length, 1);
    TRY(file_read_at(fd, path, text, length, sizeof start.length, err));
    TRY(json_check_size((struct document){.name = path, .text = text, .size = length}, err));
    *header = json_loadb(text, start.length, JSON_REJECT_DUPLICATES, &problem);
    if (!json_is_object(*header))
        return FAIL(err, IN_FILE(path), "the safetensors header is damaged: %s",
                    *header ? "it is no JSON object" : problem.text);
    return 0;
}

int safetensors_list_held(struct arena *arena, struct held_file *file, stored_list *tensors,
                          struct error *err)
{
    struct arena scratch = {0};
    struct range data = {.end = file->stamp.bytes};
    json_t *header = NULL;
    int fd, first = tensors->count;

    TRY(held_file_open(file, &fd, err));

    int status =
        held_file_close(file, fd, read_header(&scratch, fd, file->path, &data, &header, err), err);
    if (status == 0)
        status = read_entries(arena, header, file, data, tensors, err);
    if (status == 0) {
        int count = tensors->count - first;

        status = check_filled(
            arena_copy(&scratch, count ? &tensors->at[first] : NULL, count, sizeof *tensors->at),
            count, file->path, data, err);
    }
    json_decref(header);
    arena_free(&scratch);
    return status;
}

int safetensors_list(struct arena *arena, const char *path, struct loc named_at,
                     stored_list *tensors, struct error *err)
{
    struct held_file *file;

    TRY(file_hold(arena, path, named_at, &file, err));

    int status = safetensors_list_held(arena, file, tensors, err);
    held_file_release(file);
    return status;
}

/* The format is little-endian, and configure refuses any other machine. */
static float real_at(const struct stored_type *type, const void *raw, int64_t index)
{
    if (type->size == sizeof(float))
        return ((const float *)raw)[index];
    if (type->size == sizeof(double))
        return (float)((const double *)raw)[index];
    return element_get(raw, type->kind == BRAIN_REAL ? DTYPE_BF16 : DTYPE_F16, index);
}

/* Beyond 32 bits it saturates, which keeps an id out of range and an ignored target negative. */
static int32_t integer_at(const struct stored_type *type, const void *raw, int64_t index)
{
    uint64_t bits = 0, sign = (uint64_t)1 << (8 * type->size - 1);

    memcpy(&bits, (const char *)raw + index * type->size, (size_t)type->size);
    if (type->kind == UNSIGNED || !(bits & sign))
        return (int32_t)MIN(bits, INT32_MAX);
    return (int32_t)MAX((int64_t)(bits | ~(sign - 1)), INT32_MIN);
}

static int read_run(int fd, const struct stored_tensor *t, int64_t first, int64_t count, void *out,
                    struct error *err)
{
    const struct stored_type *type = t->type;
    double raw[CHUNK];

    if (type->size == 4 && type->kind != UNSIGNED)
        return file_read_at(fd, t->path, out, count * 4, t->offset + first * 4, err);
    for (int64_t done = 0; done < count; done += CHUNK) {
        int64_t length = MIN(CHUNK, count - done);

        TRY(file_read_at(fd, t->path, raw, length * type->size,
                         t->offset + (first + done) * type->size, err));
        for (int64_t i = 0; i < length; i++)
            if (stored_is_integer(t))
                ((int32_t *)out)[done + i] = integer_at(type, raw, i);
            else
                ((float *)out)[done + i] = real_at(type, raw, i);
    }
    return 0;
}

/* Of a transposed matrix. A tile's rows are a cache line wide. */
static int read_tile(int fd, const struct stored_tensor *t, const struct box *tile,
                     const struct box *into, float *data, struct error *err)
{
    int64_t rows = range_size(tile->at[0]), columns = range_size(tile->at[1]);
    float *out = data + box_offset(into, tile), stored[TILE_COLUMNS][TILE_ROWS];

    for (int64_t c = 0; c < columns; c++)
        TRY(read_run(fd, t, (tile->at[1].begin + c) * t->column_stride + tile->at[0].begin, rows,
                     stored[c], err));
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < columns; c++)
            out[r * range_size(into->at[1]) + c] = stored[c][r];
    return 0;
}

static int read_transposed(int fd, const struct stored_tensor *t, const struct box *box,
                           const struct box *into, float *data, struct error *err)
{
    for (int64_t c = box->at[1].begin; c < box->at[1].end; c += TILE_COLUMNS)
        for (int64_t r = box->at[0].begin; r < box->at[0].end; r += TILE_ROWS) {
            struct box tile = {.ndims = 2, .at = {{r, r + TILE_ROWS}, {c, c + TILE_COLUMNS}}};

            tile = box_intersect(&tile, box);
            TRY(read_tile(fd, t, &tile, into, data, err));
        }
    return 0;
}

/* Of matrices whose elements take turns in the file: the same rows of all are read together. */
static int read_interleaved(int fd, const struct stored_tensor *t, const struct box *box,
                            const struct box *into, float *data, struct error *err)
{
    struct arena scratch = {0};
    int64_t width = range_size(t->box.at[2]), row_bytes = width * t->column_stride * t->type->size;
    void *raw = arena_alloc(&scratch, row_bytes, 1);
    struct box row = *box;
    int status = 0;

    for (int64_t r = box->at[1].begin; status == 0 && r < box->at[1].end; r++) {
        status = file_read_at(fd, t->path, raw, row_bytes, t->offset + r * row_bytes, err);
        for (int64_t m = box->at[0].begin; m < box->at[0].end; m++) {
            row.at[0] = (struct range){m, m + 1};
            row.at[1] = (struct range){r, r + 1};

            float *out = data + box_offset(into, &row);
            for (int64_t c = box->at[2].begin; c < box->at[2].end; c++)
                *out++ = real_at(t->type, raw, c * t->column_stride + m);
        }
    }
    arena_free(&scratch);
    return status;
}

int safetensors_read(int fd, const struct stored_tensor *tensor, const struct box *box,
                     const struct box *into, void *data, struct error *err)
{
    if (tensor->column_stride)
        return (box->ndims == 2 ? read_transposed : read_interleaved)(fd, tensor, box, into, data,
                                                                      err);
    for (struct box_walk walk = box_walk_start(box, &tensor->box, into); box_walk_next(&walk);) {
        float *run = (float *)data + walk.offset[1];

        TRY(read_run(fd, tensor, walk.offset[0], walk.length, run, err));
        for (int64_t i = 0; tensor->is_minus_one && i < walk.length; i++)
            run[i] += 1;
    }
    return 0;
}
