/*
 * format.h: the bytes of a GGUF file, version 3, as docs/gguf.md in ggml's repository has them.
 *
 *     "GGUF", version, the counts    each key and its value    each tensor's name, shape, type
 *     and offset    padding    each tensor's rows, and padding
 *
 * Numbers are little-endian, as on every machine that we run on.
 */
#ifndef APT_EXPORT_GGUF_FORMAT_H
#define APT_EXPORT_GGUF_FORMAT_H

#include "base/box.h"
#include "base/buffer.h"
#include "base/dtype.h"

enum { GGUF_ALIGNMENT = 32, Q8_COLUMNS = 32 };

/* A q8_0 block is an f16 scale, and a signed byte for each of its columns. */
enum gguf_type { GGUF_F32 = DTYPE_F32, GGUF_BF16 = DTYPE_BF16, GGUF_F16 = DTYPE_F16, GGUF_Q8_0 };

const char *gguf_type_name(enum gguf_type type);
int64_t gguf_bytes(enum gguf_type type, int64_t count); /* of that many elements, in whole rows */
/* Gives the index of an element that is not finite in that type, or -1. */
int64_t gguf_encode(enum gguf_type type, const float *x, int64_t count, void *out);

/* The caller sets the arena. */
struct gguf_header {
    struct arena *arena;
    byte_list keys, tensors;
    int64_t key_count, tensor_count;
    int64_t data_bytes;
};

void gguf_put_count(struct gguf_header *h, const char *key, uint32_t value);
void gguf_put_real(struct gguf_header *h, const char *key, double value);
void gguf_put_flag(struct gguf_header *h, const char *key, bool value);
void gguf_put_text(struct gguf_header *h, const char *key, struct document value);
void gguf_put_integers(struct gguf_header *h, const char *key, const int32_t *values, int count);
void gguf_put_reals(struct gguf_header *h, const char *key, const float *values, int count);
void gguf_put_texts(struct gguf_header *h, const char *key, const struct document *values,
                    int count);
/* The keys that say which type most of the tensors have. */
void gguf_put_file_type(struct gguf_header *h, enum gguf_type type);
/* In the order in which their rows will follow. */
void gguf_put_tensor(struct gguf_header *h, const char *name, const struct box *box,
                     enum gguf_type type);

/* All that comes before the first tensor's rows. */
struct document gguf_header_bytes(const struct gguf_header *h);

#endif
