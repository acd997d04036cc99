/* source_read.h: reads within one file of a source, which its samples and its checks share. */
#ifndef APT_SOURCES_SOURCE_READ_H
#define APT_SOURCES_SOURCE_READ_H

#include "sources/source.h"

enum { CHUNK = 8192 };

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
