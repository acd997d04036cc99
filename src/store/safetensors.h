/* safetensors.h: reads boxes out of safetensors files, and writes such files. Nothing is mapped,
 * so a file takes no memory beyond what is asked for. */
#ifndef APT_STORE_SAFETENSORS_H
#define APT_STORE_SAFETENSORS_H

#include "base/box.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"

struct stored_tensor {
    const char *name, *path;
    const struct stored_type *type;
    /* Where it lies in the tensor that it is a piece of. Our own files record the origin in their
     * metadata, under the tensor's name; elsewhere it is 0. */
    struct box box;
    int64_t offset; /* in the file */
};

typedef LIST(struct stored_tensor) stored_list;

/* Appends the file's tensors, after checking that the header agrees with the file's size. */
int safetensors_list(struct arena *arena, const char *path, struct loc named_at,
                     stored_list *tensors, struct error *err);

bool stored_is_integer(const struct stored_tensor *tensor);

/* Reads `box` into the array `into`, as fp32 or, for integers, as int32. fd is the open file. */
int safetensors_read(int fd, const struct stored_tensor *tensor, const struct box *box,
                     const struct box *into, void *data, struct error *err);

/* The `box` of the fp32 array `array` at `data`. */
struct tensor_to_save {
    const char *name;
    struct box box, array;
    const float *data;
};

struct file_digest {
    int64_t bytes;
    uint64_t checksum; /* XXH3, 64 bits */
};

/* The file is on disk when this returns. */
int safetensors_write(const char *path, const struct tensor_to_save *tensors, int count,
                      struct file_digest *digest, struct error *err);

int file_digest(const char *path, struct file_digest *digest, struct error *err);

#endif
