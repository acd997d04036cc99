/* safetensors_write.c: streams tensors to a file, and checksums files. */
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#define XXH_STATIC_LINKING_ONLY /* for a hash state on the stack */
#include <xxhash.h>

#include "base/file.h"
#include "store/safetensors.h"

static const char *origin_text(struct arena *arena, const struct box *box)
{
    const char *text = "";

    for (int d = 0; d < box->ndims; d++)
        text = arena_printf(arena, "%s%s%" PRId64, text, d ? " " : "", box->at[d].begin);
    return text;
}

/* The caller frees it. */
static char *header_text(const struct tensor_to_save *tensors, int count)
{
    struct arena arena = {0};
    json_t *metadata = json_pack("{s:s, s:s}", "format", "pt", "apt-train", "pieces");
    json_t *header = json_pack("{s:o}", "__metadata__", metadata);
    json_int_t offset = 0;

    for (const struct tensor_to_save *t = tensors; t < tensors + count; t++) {
        json_int_t end = offset + box_count(&t->box) * (json_int_t)sizeof(float);
        json_t *shape = json_array();

        for (int d = 0; d < t->box.ndims; d++)
            json_array_append_new(shape, json_integer(range_size(t->box.at[d])));
        json_object_set_new(header, t->name,
                            json_pack("{s:s, s:o, s:[II]}", "dtype", "F32", "shape", shape,
                                      "data_offsets", offset, end));
        json_object_set_new(metadata, t->name, json_string(origin_text(&arena, &t->box)));
        offset = end;
    }

    char *text = json_dumps(header, JSON_COMPACT);
    json_decref(header);
    arena_free(&arena);
    return text;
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

int safetensors_write(const char *path, const struct tensor_to_save *tensors, int count,
                      struct file_digest *digest, struct error *err)
{
    struct writer w = {.file = fopen(path, "wbe")};

    if (!w.file)
        return FAIL(err, IN_FILE(path), "cannot create: %s", strerror(errno));

    char *header = header_text(tensors, count);
    int64_t length = (int64_t)strlen(header), padded = round_up(length, 8);
    XXH3_64bits_reset(&w.hash);
    emit(&w, &padded, sizeof padded);
    emit(&w, header, length);
    emit(&w, "        ", padded - length);
    for (const struct tensor_to_save *t = tensors; t < tensors + count; t++)
        for (struct box_walk walk = box_walk_start(&t->box, &t->array, &t->array);
             box_walk_next(&walk);)
            emit(&w, t->data + walk.offset[0], walk.length * (int64_t)sizeof(float));

    int cause = ferror(w.file) || fflush(w.file) != 0 || fsync(fileno(w.file)) != 0 ? errno : 0;
    if (fclose(w.file) != 0 && !cause)
        cause = errno;
    free(header);
    *digest = (struct file_digest){w.bytes, XXH3_64bits_digest(&w.hash)};
    return cause ? FAIL(err, IN_FILE(path), "cannot write: %s", strerror(cause)) : 0;
}

int file_digest(const char *path, struct file_digest *digest, struct error *err)
{
    char chunk[64 * KIB];
    XXH3_state_t hash;
    int fd, status = 0;

    TRY(file_open(path, NOWHERE, &fd, &digest->bytes, err));
    XXH3_64bits_reset(&hash);
    for (int64_t at = 0; status == 0 && at < digest->bytes; at += (int64_t)sizeof chunk) {
        int64_t length = MIN((int64_t)sizeof chunk, digest->bytes - at);

        status = file_read_at(fd, path, chunk, length, at, err);
        XXH3_64bits_update(&hash, chunk, (size_t)length);
    }
    close(fd);
    digest->checksum = XXH3_64bits_digest(&hash);
    return status;
}
