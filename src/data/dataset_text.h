/* dataset_text.h: the steps of opening a dataset that have to do with text. */
#ifndef APT_DATA_DATASET_TEXT_H
#define APT_DATA_DATASET_TEXT_H

#include "corpus/corpus.h"
#include "data/dataset.h"

typedef LIST(const struct data_file *) file_list;

/* The first file that has the format, or with `wanted` false, that has another; or NULL. */
const struct data_file *first_with_format(file_list files, enum data_format format, bool wanted);

/* `files` are all of the dataset's. Sets its tokenizer. */
int dataset_choose_tokenizer(struct arena *arena, const struct config *config, file_list files,
                             const struct tokenizer *loaded, struct data_progress *progress,
                             struct dataset *dataset, struct error *err);
/* End with corpus_close. */
int dataset_open_corpus(struct arena *arena, const struct config *config, file_list files,
                        const struct tokenizer *tokenizer, struct data_progress *progress,
                        struct corpus *corpus, struct error *err);
/* Tokenizes what the cache lacks, and refuses keys that the data has no use for. */
int dataset_open_sources(struct arena *arena, const struct config *config, file_list files,
                         int64_t seq_len, struct data_progress *progress, struct dataset *dataset,
                         struct error *err);

#endif
