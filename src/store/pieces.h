/* pieces.h: logical tensors, stored in pieces over any number of safetensors files. */
#ifndef APT_STORE_PIECES_H
#define APT_STORE_PIECES_H

#include "store/safetensors.h"
#include "store/tiling.h"

/* A tensor whose pieces are looked for only when they are read. Lists have it as one whole piece.
 */
struct tiled_tensor {
    const char *name; /* in the files */
    const struct tiling *tiling;
    struct file_set *files;
};

struct pieces {
    const char *source;   /* for messages */
    stored_list sorted;   /* by name, then by file */
    uint64_t fingerprint; /* the same for copies of the files, and not for other weights */
};

typedef LIST(struct held_file *) held_list;

/* Holds the files, so that they can be read whatever becomes of their names. */
int pieces_open(struct arena *arena, const char *source, name_list files, struct loc named_at,
                struct pieces *pieces, struct error *err);
/* For files that are held already. It leaves the fingerprint zero. */
int pieces_list(struct arena *arena, const char *source, held_list files, struct pieces *pieces,
                struct error *err);
/* Once all is read: a job must not keep a pruned checkpoint's space from the disk. */
void pieces_release(const struct pieces *pieces);

/* Sorts the list in place. */
struct pieces pieces_of(const char *source, stored_list tensors);
/* After some were appended. */
void pieces_sort(struct pieces *pieces);

/* NULL if the tensor has no piece. */
const struct stored_tensor *pieces_first(const struct pieces *pieces, const char *name);
/* Whether that one of `sorted` is the first of its tensor. */
bool pieces_is_first(const struct pieces *pieces, int place);
/* Appends the tensor's pieces to a list, under another name or the same. */
void pieces_copy(struct arena *arena, const struct pieces *pieces, const char *name,
                 const char *new_name, stored_list *tensors);
/* The box that the tensor's pieces span. False if there is none. */
bool pieces_extent(const struct pieces *pieces, const char *name, struct box *whole);
/* Fails unless each tensor has as many elements stored as it spans, which bounds what it can claim.
 */
int pieces_check_whole(const struct pieces *pieces, struct error *err);

/* Reads a box, from whichever pieces hold it, into an array of just that box. */
int pieces_read(const struct pieces *pieces, const char *name, const struct box *box, float *data,
                struct error *err);

/* Hands `take` all of a tensor's elements in row-major order, some rows at a time. */
typedef int element_taker(void *owner, const float *data, int64_t count, struct error *err);
int pieces_stream(const struct pieces *pieces, const char *name, element_taker *take, void *owner,
                  struct error *err);

#endif
