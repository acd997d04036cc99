/* safetensors_write.c: streams tensors to a file, and checksums files. */
#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <unistd.h>
#define XXH_STATIC_LINKING_ONLY /* for a hash state on the stack */
#include <xxhash.h>

#include "os/file.h"
#include "store/safetensors.h"

static const char *origin_text(struct arena *arena, const struct box *box)
{
    const char *text = "";

    for (int d = 0; d < box->ndims; d++)
        text = arena_printf(arena, "%s%s%" PRId64, text, d ? " " : "", box->at[d].begin);
    return text;
}

/* The header's length and text, padded to a multiple of 8 bytes. */
static const char *header_bytes(struct arena *arena, const struct tensor_to_save *tensors,
                                int count, enum dtype dtype, bool as_pieces, int64_t *bytes)
{
    static const char *const types[] = {
        [DTYPE_F32] = "F32", [DTYPE_BF16] = "BF16", [DTYPE_F16] = "F16"};
    json_t *metadata =
        json_pack("{s:s, s:s*}", "format", "pt", "apt-train", as_pieces ? "pieces" : NULL);
    json_t *header = json_pack("{s:o}", "__metadata__", metadata);
    json_int_t offset = 0;

    assert(dtype <= DTYPE_F16);
    for (const struct tensor_to_save *t = tensors; t < tensors + count; t++) {
        json_int_t end = offset + box_count(&t->box) * dtype_size(dtype);
        json_t *shape = json_array();

        for (int d = 0; d < t->box.ndims; d++)
            json_array_append_new(shape, json_integer(range_size(t->box.at[d])));
        json_object_set_new(header, t->name,
                            json_pack("{s:s, s:o, s:[II]}", "dtype",
                                      t->is_int32 ? "I32" : types[dtype], "shape", shape,
                                      "data_offsets", offset, end));
        if (as_pieces)
            json_object_set_new(metadata, t->name, json_string(origin_text(arena, &t->box)));
        offset = end;
    }

    int64_t length = round_up((int64_t)json_dumpb(header, NULL, 0, JSON_COMPACT), 8);
    char *out = arena_alloc(arena, *bytes = length + (int64_t)sizeof length, 1);
    memcpy(out, &length, sizeof length);
    memset(out + sizeof length, ' ', (size_t)length);
    json_dumpb(header, out + sizeof length, (size_t)length, JSON_COMPACT);
    json_decref(header);
    return out;
}

static int create(const char *path, FILE **file, struct error *err)
{
    *file = fopen(path, "wbe");
    return *file ? 0 : FAIL_SYSTEM(err, "create", path);
}

static int close_durably(FILE *file, const char *path, struct error *err)
{
    int cause = ferror(file) || fflush(file) != 0 || fsync(fileno(file)) != 0 ? errno : 0;

    if (fclose(file) != 0 && !cause)
        cause = errno;
    return cause ? FAIL(err, IN_FILE(path), "cannot write: %s", strerror(cause)) : 0;
}

struct writer {
    XXH3_state_t hash;
    FILE *file;
    int64_t bytes;
};

/* A failure stays in the stream's error flag. */
static void emit(struct writer *w, const void *data, int64_t bytes)
{
    if (ferror(w->file))
        return;
    XXH3_64bits_update(&w->hash, data, (size_t)bytes);
    w->bytes += (int64_t)fwrite(data, 1, (size_t)bytes, w->file);
}

static void emit_elements(struct writer *w, struct piece_adder *adder, const float *data,
                          int64_t count)
{
    if (adder->sum)
        adder_put(adder, data, count);
    emit(w, data, count * (int64_t)sizeof *data);
}

static int emit_tensor(struct writer *w, const struct tensor_to_save *t, struct error *err)
{
    struct piece_adder adder = t->sum ? adder_start(t->sum, &t->box) : (struct piece_adder){0};
    int64_t count = box_count(&t->box), size = sizeof(float);
    float chunk[16384];

    if (t->data) {
        for (struct box_walk walk = box_walk_start(&t->box, &t->array, &t->array);
             box_walk_next(&walk);)
            emit_elements(w, &adder, (const float *)t->data + walk.offset[0], walk.length);
        return 0;
    }
    for (int64_t done = 0; done < count; done += COUNT(chunk)) {
        int64_t length = MIN(COUNT(chunk), count - done);

        TRY(file_read_at(t->fd, t->name, chunk, length * size, t->offset + done * size, err));
        emit_elements(w, &adder, chunk, length);
    }
    return 0;
}

int safetensors_write(const char *path, const struct tensor_to_save *tensors, int count,
                      struct file_digest *digest, struct error *err)
{
    struct arena arena = {0};
    struct writer w = {0};
    int64_t bytes;

    TRY(create(path, &w.file, err));

    const char *header = header_bytes(&arena, tensors, count, DTYPE_F32, true, &bytes);
    XXH3_64bits_reset(&w.hash);
    emit(&w, header, bytes);

    int status = 0;
    for (int i = 0; i < count && status == 0; i++)
        status = emit_tensor(&w, &tensors[i], err);
    *digest = (struct file_digest){.bytes = w.bytes, .checksum = XXH3_64bits_digest(&w.hash)};
    if (close_durably(w.file, path, err) != 0)
        status = -1;
    arena_free(&arena);
    return status;
}

int tensor_stream_open(const char *path, const struct tensor_to_save *tensors, int count,
                       enum dtype dtype, struct tensor_stream *stream, struct error *err)
{
    struct arena arena = {0};
    int64_t bytes;

    *stream = (struct tensor_stream){.path = path, .dtype = dtype};
    TRY(create(path, &stream->file, err));

    const char *header = header_bytes(&arena, tensors, count, dtype, false, &bytes);
    fwrite(header, 1, (size_t)bytes, stream->file);
    arena_free(&arena);
    return 0;
}

int tensor_stream_put(struct tensor_stream *stream, const char *name, const float *data,
                      int64_t count, int64_t stride, struct error *err)
{
    union {
        float whole[4096];
        uint16_t half[4096];
    } chunk;

    for (int64_t done = 0; done < count; done += COUNT(chunk.whole)) {
        int64_t length = MIN(COUNT(chunk.whole), count - done);

        for (int64_t i = 0; i < length; i++) {
            float x = data[(done + i) * stride];

            element_set(&chunk, stream->dtype, i, x);
            if (isinf(element_get(&chunk, stream->dtype, i)) && !isinf(x))
                return FAIL(err, NOWHERE, "%s holds %g, which is beyond %s; choose a wider type",
                            name, x, dtype_name(stream->dtype));
        }
        fwrite(&chunk, (size_t)dtype_size(stream->dtype), (size_t)length, stream->file);
        if (ferror(stream->file))
            return FAIL(err, IN_FILE(stream->path), "cannot write: %s", strerror(errno));
    }
    return 0;
}

int tensor_stream_close(struct tensor_stream *stream, struct error *err)
{
    return close_durably(stream->file, stream->path, err);
}

static int checksum_file(int fd, const struct held_file *file, uint64_t *checksum,
                         struct error *err)
{
    char chunk[64 * KIB];
    XXH3_state_t hash;

    XXH3_64bits_reset(&hash);
    for (int64_t at = 0; at < file->stamp.bytes; at += (int64_t)sizeof chunk) {
        int64_t length = MIN((int64_t)sizeof chunk, file->stamp.bytes - at);

        TRY(file_read_at(fd, file->path, chunk, length, at, err));
        XXH3_64bits_update(&hash, chunk, (size_t)length);
    }
    *checksum = XXH3_64bits_digest(&hash);
    return 0;
}

int digest_compare(const char *path, struct file_digest found, struct file_digest expected,
                   struct error *err)
{
    if (found.bytes != expected.bytes)
        return FAIL(err, IN_FILE(path), "the file is damaged: it has %" PRId64 " bytes of %" PRId64,
                    found.bytes, expected.bytes);
    if (found.checksum != expected.checksum)
        return FAIL(err, IN_FILE(path), "the file is damaged: its checksum is wrong");
    return 0;
}

int file_verify(const struct held_file *file, struct file_digest expected, struct error *err)
{
    struct file_digest found = {.bytes = file->stamp.bytes};
    int fd;

    if (found.bytes == expected.bytes) {
        TRY(held_file_open(file, &fd, err));
        TRY(held_file_close(file, fd, checksum_file(fd, file, &found.checksum, err), err));
    }
    return digest_compare(file->path, found, expected, err);
}
