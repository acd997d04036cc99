/* source.h: files that are read as one stream of tokens, or as one table of rows. */
#ifndef APT_SOURCES_SOURCE_H
#define APT_SOURCES_SOURCE_H

#include "corpus/cache.h"
#include "model/model.h"
#include "readers/format.h"
#include "sources/pinned_file.h"
#include "sources/token_file.h"
#include "store/safetensors.h"
#include "tokenizer/tokenizer.h"

/* What a sample is: a run of tokens, a row with answers, or a row of each tensor. */
enum source_kind { SOURCE_STREAM, SOURCE_EXAMPLES, SOURCE_TENSORS };

struct data_file {
    const char *path; /* of Megatron's pair, the .bin */
    struct loc named_at;
    enum data_format format;
    bool is_compressed;
    struct range units;        /* its tokens or rows, in the source */
    struct cache_entry cached; /* if it has a path, the ids are there */
    struct token_layout layout;
    stored_list tensors;        /* sorted by name */
    struct file_stamp stamp;    /* of `path`, from before it was opened */
    struct pinned_file *stored; /* what is read: the cache entry, or else the file itself */
    bool has_questions;         /* its rows are multiple choice */
    bool has_unread_choices;    /* they look so, but are read in another shape */
    int64_t cut_prompts;        /* of its questions */
};

/* A row of a file that is scored row by row. */
struct listed_row {
    const char *path;
    int64_t number;            /* in that file, from 1 */
    struct range units;        /* its examples, in the source; none if it was skipped */
    const int64_t *characters; /* of each choice; NULL unless it is a question */
    int answer;
};

struct source {
    LIST(struct data_file) files;
    double weight;
    enum source_kind kind;
    bool is_paired;     /* a sample is two examples: a chosen and a rejected one */
    int64_t seq_len;    /* of a sample, or of each example of a pair; 0 for tensors */
    int32_t end_token;  /* in a stream, ends a document; set only if positions are read */
    struct range units; /* the part in use: a holdout splits a source in two */
    const char *name;   /* its first path, as the settings give it */
    double mean_length, mean_answered; /* of a sample, once the dataset is open */
    struct range lengths;              /* likewise: the positions that its examples have */
    uint64_t fingerprint;              /* 0 until source_fingerprint */
    enum row_listing listing;          /* set before it is opened */
    LIST(struct listed_row) listed;    /* those in use */
};

typedef LIST(struct source) source_list;

/* Expands data.train or data.valid into sources, and settles each file's format. */
int sources_list(struct arena *arena, const struct setting *setting, enum data_format format,
                 source_list *sources, struct error *err);

/* The name and weight of each source that data.train gives, without a look at its files. */
source_list sources_named(struct arena *arena, const struct setting *train);
/* Refuses what is wrong with such a setting whatever files there are. */
int sources_check_form(struct arena *arena, const struct setting *setting, struct error *err);

/* Finds each file's ids, or its tensors. Text that is not yet in the cache goes through `corpus`.
 */
int source_open(struct arena *arena, struct source *source, int64_t seq_len, struct corpus *corpus,
                struct error *err);

static inline int64_t source_samples(const struct source *source)
{
    int64_t units = range_size(source->units);

    return source->kind == SOURCE_STREAM ? MAX(units - 1, 0) / source->seq_len : units;
}

/* In each sample of a source of examples. */
static inline int source_examples(const struct source *source)
{
    return source->is_paired ? 2 : 1;
}

/* Of all its files: those that a holdout of that share leaves for training. */
int64_t source_kept_units(const struct source *source, double holdout);

/* Takes a checksum of the contents. Of a large file it reads a spread of blocks. */
int source_fingerprint(struct source *source, struct error *err);

/* Keeps the last file that was read open. Start it as {NULL}. */
struct reader {
    const struct data_file *file;
    int fd;
};

/* Fails if a file has changed under the reads so far; nothing read is to be trusted before that. */
int reader_confirm(struct reader *reader, struct error *err);
void reader_close(struct reader *reader);

/* Reads any box of one sample's input, by its role, and checks that reals are finite and integers
 * within the model's limits. An example is one document, and is padded with the token 0 and the
 * target -1. A pair is two, without padding between. Dimension 0 of the box is not looked at. */
int source_read(struct reader *reader, const struct source *source, int64_t sample,
                const struct data_input *input, struct box box, void *out, struct error *err);

/* Where a sample starts: "example", "pair", "row" or "token", and its number in the file, from 1.
 */
struct sample_place {
    const char *path, *unit;
    int64_t number;
};

struct sample_place source_place(const struct source *source, int64_t sample);

/* The positions of a sample before its padding. */
int source_length(struct reader *reader, const struct source *source, int64_t sample,
                  int64_t *positions, struct error *err);

/* A checksum of the pair's ids and targets, as far as they are kept. It is never 0. */
int source_pair_key(struct reader *reader, const struct source *source, int64_t sample,
                    uint64_t *key, struct error *err);

/* What seq_len takes from a source's examples, and what it leaves. */
struct cut_counts {
    int64_t rows, tokens;
    int64_t unanswered;          /* rows that keep no target */
    int64_t positions, answered; /* that are left; the latter from each row's first target on */
    int64_t shortest, longest;   /* the positions that are left of any row */
};

int source_count_cuts(const struct source *source, struct cut_counts *cuts, struct error *err);

/* Of a source of examples: its targets, by an even spread of `count` of its samples. */
int source_count_targets(const struct source *source, int64_t count, double *targets,
                         struct error *err);

/* Checks share `part` of `parts` of each file's numbers against the graph's inputs, for as long
 * as *budget, in bytes, lasts. Of a file over 1 GiB, only the start. */
int source_check(const struct source *source, const struct graph *graph, int part, int parts,
                 int64_t *budget, struct error *err);

/* Of a source of tensors: whether any row has a target that is not ignored. */
int source_has_targets(const struct source *source, const struct graph *graph, bool *found,
                       struct error *err);

#endif
