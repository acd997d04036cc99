/* format.c: encodes a GGUF file's header and rows. */
#include "export/gguf/format.h"

#include <float.h>
#include <math.h>

enum { FORMAT_VERSION = 3, QUANTIZATION_VERSION = 2, Q8_TOP = 127, Q8_BYTES = 2 + Q8_COLUMNS };

enum value_type { UINT32 = 4, INT32, FLOAT32, BOOL, STRING, ARRAY };

static const struct {
    uint32_t of_tensor, of_file; /* ggml_type and llama_ftype */
} type_numbers[] = {
    [GGUF_F32] = {0, 0}, [GGUF_F16] = {1, 1}, [GGUF_BF16] = {30, 32}, [GGUF_Q8_0] = {8, 7}};

const char *gguf_type_name(enum gguf_type type)
{
    return type == GGUF_Q8_0 ? "q8_0" : dtype_name((enum dtype)type);
}

int64_t gguf_bytes(enum gguf_type type, int64_t count)
{
    return type == GGUF_Q8_0 ? count / Q8_COLUMNS * Q8_BYTES : count * dtype_size((enum dtype)type);
}

/* As gguf_encode, for one block. */
static int encode_block(const float *x, int8_t *out)
{
    int largest = 0;

    for (int i = 0; i < Q8_COLUMNS; i++)
        if (fabsf(x[i]) > fabsf(x[largest]) || isnan(x[i]))
            largest = i;

    float scale = fabsf(x[largest]) / Q8_TOP, inverse = scale >= FLT_MIN ? 1 / scale : 0;
    uint16_t half = f16_round(scale);
    if (!isfinite(f16_widen(half)))
        return largest;
    memcpy(out, &half, sizeof half);
    for (int i = 0; i < Q8_COLUMNS; i++)
        out[sizeof half + (size_t)i] = (int8_t)roundf(x[i] * inverse);
    return -1;
}

int64_t gguf_encode(enum gguf_type type, const float *x, int64_t count, void *out)
{
    if (type == GGUF_Q8_0) {
        for (int64_t at = 0; at < count; at += Q8_COLUMNS) {
            int beyond = encode_block(x + at, (int8_t *)out + gguf_bytes(type, at));

            if (beyond >= 0)
                return at + beyond;
        }
        return -1;
    }
    for (int64_t i = 0; i < count; i++) {
        element_set(out, (enum dtype)type, i, x[i]);
        if (!isfinite(element_get(out, (enum dtype)type, i)))
            return i;
    }
    return -1;
}

static void add_32(struct arena *arena, byte_list *list, uint32_t value)
{
    bytes_add(arena, list, &value, sizeof value);
}

static void add_64(struct arena *arena, byte_list *list, int64_t value)
{
    bytes_add(arena, list, &value, sizeof value);
}

static void add_text(struct arena *arena, byte_list *list, struct document text)
{
    add_64(arena, list, text.size);
    bytes_add(arena, list, text.text, text.size);
}

static void open_key(struct gguf_header *h, const char *key, enum value_type type)
{
    h->key_count++;
    add_text(h->arena, &h->keys, text_of(key));
    add_32(h->arena, &h->keys, type);
}

static void open_array(struct gguf_header *h, const char *key, enum value_type type, int count)
{
    open_key(h, key, ARRAY);
    add_32(h->arena, &h->keys, type);
    add_64(h->arena, &h->keys, count);
}

void gguf_put_count(struct gguf_header *h, const char *key, uint32_t value)
{
    open_key(h, key, UINT32);
    add_32(h->arena, &h->keys, value);
}

void gguf_put_real(struct gguf_header *h, const char *key, double value)
{
    open_key(h, key, FLOAT32);
    add_32(h->arena, &h->keys, float_bits((float)value));
}

void gguf_put_flag(struct gguf_header *h, const char *key, bool value)
{
    open_key(h, key, BOOL);
    bytes_add(h->arena, &h->keys, &(uint8_t){value}, 1);
}

void gguf_put_text(struct gguf_header *h, const char *key, struct document value)
{
    open_key(h, key, STRING);
    add_text(h->arena, &h->keys, value);
}

void gguf_put_integers(struct gguf_header *h, const char *key, const int32_t *values, int count)
{
    open_array(h, key, INT32, count);
    bytes_add(h->arena, &h->keys, values, count * (int64_t)sizeof *values);
}

void gguf_put_reals(struct gguf_header *h, const char *key, const float *values, int count)
{
    open_array(h, key, FLOAT32, count);
    bytes_add(h->arena, &h->keys, values, count * (int64_t)sizeof *values);
}

void gguf_put_texts(struct gguf_header *h, const char *key, const struct document *values,
                    int count)
{
    open_array(h, key, STRING, count);
    for (int i = 0; i < count; i++)
        add_text(h->arena, &h->keys, values[i]);
}

void gguf_put_file_type(struct gguf_header *h, enum gguf_type type)
{
    gguf_put_count(h, "general.file_type", type_numbers[type].of_file);
    gguf_put_count(h, "general.quantization_version", QUANTIZATION_VERSION);
}

/* ggml lists the dimensions from the innermost. */
void gguf_put_tensor(struct gguf_header *h, const char *name, const struct box *box,
                     enum gguf_type type)
{
    h->tensor_count++;
    add_text(h->arena, &h->tensors, text_of(name));
    add_32(h->arena, &h->tensors, (uint32_t)box->ndims);
    for (int d = box->ndims - 1; d >= 0; d--)
        add_64(h->arena, &h->tensors, range_size(box->at[d]));
    add_32(h->arena, &h->tensors, type_numbers[type].of_tensor);
    add_64(h->arena, &h->tensors, h->data_bytes);
    h->data_bytes += round_up(gguf_bytes(type, box_count(box)), GGUF_ALIGNMENT);
}

struct document gguf_header_bytes(const struct gguf_header *h)
{
    static const char padding[GGUF_ALIGNMENT];
    byte_list all = {0};

    bytes_add(h->arena, &all, "GGUF", 4);
    add_32(h->arena, &all, FORMAT_VERSION);
    add_64(h->arena, &all, h->tensor_count);
    add_64(h->arena, &all, h->key_count);
    bytes_add(h->arena, &all, h->keys.at, h->keys.count);
    bytes_add(h->arena, &all, h->tensors.at, h->tensors.count);
    bytes_add(h->arena, &all, padding, round_up(all.count, GGUF_ALIGNMENT) - all.count);
    return text_of_bytes(all);
}
