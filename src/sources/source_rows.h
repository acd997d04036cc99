/* source_rows.h: opens a file whose rows eval scores one by one, and keeps each row's place. */
#ifndef APT_SOURCES_SOURCE_ROWS_H
#define APT_SOURCES_SOURCE_ROWS_H

#include "sources/source.h"

/* Does nothing unless the file's first row is of a kind that source->listing asks for. Otherwise
 * the file gets its ids, laid out as a cache entry but in memory, and source->listed its rows. */
int source_list_rows(struct arena *arena, struct source *source, struct data_file *file,
                     struct corpus *corpus, struct error *err);

/* By its first row. A fault is left for opening the file to tell. */
bool file_has_questions(const struct data_file *file, const struct config *config);

#endif
