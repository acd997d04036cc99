/* dataset_steps.h: the steps of dataset_open, in the order in which it takes them. */
#ifndef APT_DATA_DATASET_STEPS_H
#define APT_DATA_DATASET_STEPS_H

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

/* Takes note of each file's bytes, which must not change from now on; sources/pinned_file.h. */
int dataset_pin(struct arena *arena, struct dataset *dataset, struct error *err);

/* Measures each source's samples. It refuses one that gives nothing to learn from, and warns of
 * examples that are cut off, and of a document_mask that finds no documents. */
int dataset_review(struct arena *arena, const struct config *config, struct dataset *dataset,
                   struct error *err);

/* Adds an input for each tensor of the files, which must all have the same ones. */
int dataset_tensor_spec(struct arena *arena, const struct config *config, file_list files,
                        struct data_spec *spec, struct error *err);
struct data_spec dataset_token_spec(struct arena *arena, const struct config *config,
                                    const struct tokenizer *tokenizer);
/* If there are examples: the means over the training mix, or without one the validation data. */
void dataset_add_lengths(const struct dataset *dataset, struct data_spec *spec);

#endif
