/* safetensors.h: reads boxes out of safetensors files, and writes such files. Nothing is mapped,
 * so a file takes no memory beyond what is asked for. */
#ifndef APT_STORE_SAFETENSORS_H
#define APT_STORE_SAFETENSORS_H

#include <stdio.h>

#include "base/box.h"
#include "base/dtype.h"
#include "os/held_file.h"
#include "store/drawn.h"
#include "store/tensor_sum.h"

struct stored_tensor {
    const char *name, *path;
    struct held_file *file;
    const struct distribution *drawn; /* in place of a file */
    const struct tiled_tensor *tiled; /* likewise, for all of a tensor's pieces; see pieces.h */
    const struct stored_type *type;
    /* Where it lies in the tensor that it is a piece of. Our own files record the origin in their
     * metadata, under the tensor's name; elsewhere it is 0. */
    struct box box;
    int64_t offset;        /* in the file */
    int64_t column_stride; /* not 0: the file has dimension 0 last, and so many elements long */
    bool is_minus_one;     /* the file holds each element less 1, and reads add that */
};

typedef LIST(struct stored_tensor) stored_list;

/* Appends the file's tensors, after checking that they fill it, with no hole or overlap. */
int safetensors_list_held(struct arena *arena, struct held_file *file, stored_list *tensors,
                          struct error *err);
/* The same, and leaves the file closed. */
int safetensors_list(struct arena *arena, const char *path, struct loc named_at,
                     stored_list *tensors, struct error *err);

/* A whole fp32 tensor that is in no one file. `source` is for messages. */
struct stored_tensor stored_whole(const char *name, const char *source, struct box box);
/* One that is drawn from a seed. */
struct stored_tensor stored_drawn(struct arena *arena, const char *name, struct box box,
                                  struct distribution from);

bool stored_is_integer(const struct stored_tensor *tensor);

/* The narrowest of our real types that holds the tensor's, or else fp32. */
enum dtype stored_dtype(const struct stored_tensor *tensor);
/* Some rows of a whole tensor, or of a matrix's transpose, as a tensor of their own. */
struct stored_tensor stored_rows(const struct stored_tensor *tensor, struct range rows,
                                 bool transposed);

/* Reads `box` into the array `into`, as fp32 or, for integers, as int32. fd is the open file. */
int safetensors_read(int fd, const struct stored_tensor *tensor, const struct box *box,
                     const struct box *into, void *data, struct error *err);

/* The `box` of the fp32 array `array` at `data`; without data, the box alone at `offset` of fd. */
struct tensor_to_save {
    const char *name;
    struct box box, array;
    const void *data;
    bool is_int32; /* in place of fp32 */
    int fd;
    int64_t offset;
    struct tensor_sum *sum; /* safetensors_write adds the box to it; or NULL */
};

struct file_digest {
    int64_t bytes;
    uint64_t checksum; /* XXH3, 64 bits */
};

/* The file is on disk when this returns. */
int safetensors_write(const char *path, const struct tensor_to_save *tensors, int count,
                      struct file_digest *digest, struct error *err);

/* Writes a file of whole tensors in one type, with no need to hold any of them. */
struct tensor_stream {
    FILE *file;
    const char *path;
    enum dtype dtype;
};

/* Only the tensors' names and boxes count. After a success, the stream must be closed. */
int tensor_stream_open(const char *path, const struct tensor_to_save *tensors, int count,
                       enum dtype dtype, struct tensor_stream *stream, struct error *err);
/* The next `count` elements, which lie `stride` apart. Fails if one is beyond the type's range. */
int tensor_stream_put(struct tensor_stream *stream, const char *name, const float *data,
                      int64_t count, int64_t stride, struct error *err);
/* The file is on disk when this returns. */
int tensor_stream_close(struct tensor_stream *stream, struct error *err);

/* Fails if they differ, calling the file damaged. */
int digest_compare(const char *path, struct file_digest found, struct file_digest expected,
                   struct error *err);
/* A file of another size is refused unread. */
int file_verify(const struct held_file *file, struct file_digest expected, struct error *err);

#endif
