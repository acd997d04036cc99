/* source.c: opens a source's files, and finds where their samples are. */
#include "sources/source.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "corpus/corpus.h"
#include "os/file.h"
#include "sources/source_rows.h"
#include "sources/source_text.h"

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

static int open_megatron(struct arena *arena, struct data_file *file, int64_t bytes,
                         struct error *err)
{
    const char *index = megatron_path(arena, file->path, ".idx");
    int64_t size;
    int fd;

    TRY(file_open(index, file->named_at, &fd, &size, err));

    int status = megatron_check_index(fd, index, bytes, &file->layout, err);
    close(fd);
    return status;
}

static int open_bare(int fd, struct data_file *file, int64_t bytes, struct error *err)
{
    int width = file->format == FORMAT_U16 ? 2 : 4;
    char start[8] = "";

    TRY(file_read_at(fd, file->path, start, MIN(bytes, (int64_t)sizeof start - 1), 0, err));
    if (starts_with(start, "\x93NUMPY"))
        return FAIL(err, IN_FILE(file->path),
                    "a NumPy file has a header; write bare ids with tofile()");
    if (llmc_check_header(fd, file->path, &file->layout, err) == 0)
        return FAIL(err, IN_FILE(file->path),
                    "this is an llm.c shard, with a header; set data.format to llmc or auto");
    if (bytes % width != 0)
        return FAIL(err, IN_FILE(file->path),
                    "its size, %" PRId64
                    " bytes, is no multiple of %d; it is cut short, or data.format is wrong",
                    bytes, width);
    file->layout = (struct token_layout){.offset = 0, .count = bytes / width, .width = width};
    return 0;
}

static int open_tokens(struct arena *arena, struct data_file *file, struct error *err)
{
    int64_t bytes;
    int fd;

    TRY(file_open(file->path, file->named_at, &fd, &bytes, err));

    int status = file->format == FORMAT_MEGATRON ? open_megatron(arena, file, bytes, err)
                 : file->format == FORMAT_LLMC
                     ? llmc_check_header(fd, file->path, &file->layout, err)
                     : open_bare(fd, file, bytes, err);
    close(fd);
    return status;
}

static int open_file(struct arena *arena, struct source *source, struct data_file *file,
                     struct corpus *corpus, enum source_kind *kind, int64_t *units,
                     struct error *err)
{
    if (strpbrk(file->path, "*?") && !path_exists(file->path))
        return FAIL(err, file->named_at, "no file matches %s", file->path);
    file->stamp = path_stamp(file->path);
    *kind = SOURCE_TENSORS;
    if (file->format == FORMAT_TENSORS)
        return open_tensors(arena, file, units, err);
    if (source->listing != LISTING_NONE && format_has_rows(file->format))
        TRY(source_list_rows(arena, source, file, corpus, err));
    TRY(format_is_text(file->format) ? source_open_text(arena, file, corpus, err)
                                     : open_tokens(arena, file, err));

    int64_t examples = tally_examples(&file->cached.header.rows);
    *kind = examples ? SOURCE_EXAMPLES : SOURCE_STREAM;
    *units = examples ? examples : file->layout.count;
    return 0;
}

int source_open(struct arena *arena, struct source *source, int64_t seq_len, struct corpus *corpus,
                struct error *err)
{
    source->seq_len = seq_len;
    source->is_paired = corpus->recipe.pair_length > 0;
    for (int i = 0; i < source->files.count; i++) {
        struct data_file *file = &source->files.at[i];
        enum source_kind kind;
        int64_t units = 0;

        TRY(open_file(arena, source, file, corpus, &kind, &units, err));
        if (source->units.end == 0)
            source->kind = kind;
        if (units > 0 && kind != source->kind)
            return FAIL(err, file->named_at,
                        "%s holds %s, unlike the files before it; mix the two kinds by weight, as "
                        "({ path = A; }, { path = B; })",
                        file->path, kind == SOURCE_EXAMPLES ? "examples" : "a stream of tokens");
        file->units = (struct range){source->units.end, source->units.end + units};
        source->units.end += units;
    }
    return 0;
}

int64_t source_kept_units(const struct source *source, double holdout)
{
    int64_t units = source->files.at[source->files.count - 1].units.end;

    return units - llround((double)units * holdout);
}

/* Rows and compressed text go by their ids, which do not depend on the container, and which also
 * tell of the field and the chat template. */
int source_fingerprint(struct source *source, struct error *err)
{
    int blocks = MAX(FINGERPRINT_BLOCKS / source->files.count, 2);
    uint64_t *fingerprint = &source->fingerprint;

    *fingerprint = 0;
    EACH (file, source->files) {
        if (format_has_rows(file.format) || file.is_compressed) {
            *fingerprint = XXH3_64bits_withSeed(&file.cached.header.checksum,
                                                sizeof file.cached.header.checksum, *fingerprint);
            continue;
        }

        int status = file_fingerprint(file.path, blocks, fingerprint, err);
        TRY(pin_check_unchanged(file.path, file.stamp, err));
        TRY(status);
    }
    return 0;
}
