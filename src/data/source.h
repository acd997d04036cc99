/* source.h: files that are read as one stream of tokens, or as one table of rows. */
#ifndef APT_DATA_SOURCE_H
#define APT_DATA_SOURCE_H

#include "data/tokenizer.h"
#include "model/model.h"
#include "store/safetensors.h"

struct data_file {
    const char *path;
    struct loc named_at;
    enum data_format format;
    int64_t bytes;
    struct range units;  /* its tokens or rows, in the source */
    int token_bytes;     /* 1, 2 or 4 */
    const int32_t *ids;  /* characters are decoded into memory; else NULL */
    stored_list tensors; /* sorted by name */
};

struct source {
    LIST(struct data_file) files;
    double weight;
    int64_t seq_len;    /* 0 for rows */
    struct range units; /* the part in use: a holdout splits a source in two */
};

typedef LIST(struct source) source_list;

/* Expands data.train or data.valid into sources, and settles each file's format. */
int sources_list(struct arena *arena, const struct setting *setting, enum data_format format,
                 source_list *sources, struct error *err);

/* Finds each file's size, or its tensors. Text is encoded with `tokenizer`. */
int source_open(struct arena *arena, struct source *source, int64_t seq_len,
                const struct tokenizer *tokenizer, struct error *err);

static inline int64_t source_samples(const struct source *source)
{
    int64_t units = range_size(source->units);

    return source->seq_len ? MAX(units - 1, 0) / source->seq_len : units;
}

/* Keeps the last file that was read open. Start it as {NULL}. */
struct reader {
    const struct data_file *file;
    int fd;
};

void reader_close(struct reader *reader);

/* Reads one sample's part of an input, and checks its integers against the model's limits.
 * Dimension 0 of the box is not looked at. */
int source_read(struct reader *reader, const struct source *source, int64_t sample,
                const struct data_input *input, struct box box, void *out, struct error *err);

/* Checks share `part` of `parts` of the input's integers, up to a bound on the time it takes. */
int source_check(struct reader *reader, const struct source *source, const struct data_input *input,
                 int part, int parts, struct error *err);

/* A checksum of the contents. Of a large file it reads a spread of blocks. */
int source_fingerprint(const struct source *source, uint64_t *fingerprint, struct error *err);

#endif
