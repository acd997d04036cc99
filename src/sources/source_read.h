/* source_read.h: reads within one file of a source, which its samples and its checks share. */
#ifndef APT_SOURCES_SOURCE_READ_H
#define APT_SOURCES_SOURCE_READ_H

#include "sources/source.h"

enum { CHUNK = 8192 };

/* The file's units that the source uses, counted within the file. */
static inline struct range units_in_use(const struct source *source, const struct data_file *file)
{
    int64_t begin = MAX(source->units.begin, file->units.begin);
    int64_t end = MAX(MIN(source->units.end, file->units.end), begin);

    return (struct range){begin - file->units.begin, end - file->units.begin};
}

/* Confirms and closes. A file that has changed is the better reason for a failure in `status`. */
int reader_finish(struct reader *reader, int status, struct error *err);
/* At most CHUNK ids. Those of examples keep their ANSWER_BIT. */
int read_chunk(struct reader *reader, const struct data_file *file, int64_t first, int64_t count,
               const struct data_input *input, int32_t *out, struct error *err);
/* Dimension 0 of the box is rows of the file. */
int read_rows(struct reader *reader, const struct data_file *file, const struct data_input *input,
              struct box box, void *out, struct error *err);
int read_examples(struct reader *reader, const struct data_file *file, int64_t first, int64_t count,
                  struct example *examples, struct error *err);

#endif
