/* cache_key.h: where the cache is, and what a file's entry is called. */
#ifndef APT_CORPUS_CACHE_KEY_H
#define APT_CORPUS_CACHE_KEY_H

#include "corpus/corpus.h"

enum { KEY_DIGITS = 32 };

/* $APT_TRAIN_CACHE; else apt-train in the user's cache folder; else, if that cannot be written, a
 * folder of the user's own under $TMPDIR. It is created. */
int cache_folder(struct arena *arena, const char **folder, struct error *err);

/* It differs once the file has been changed or replaced. */
const char *cache_stamp(struct arena *arena, const char *path);

/* 32 hex digits. The checksum of a large file is kept under its stamp, so it is read only once. */
int cache_key(struct arena *arena, const char *folder, const struct corpus *corpus,
              const char *path, struct loc named_at, enum data_format format, const char **key,
              struct error *err);

#endif
