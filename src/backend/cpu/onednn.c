/* onednn.c: a cache of matmul primitives, one for each shape. Written for oneDNN 2.6 and 3.x. */
#include "backend/cpu/onednn.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    OPERANDS = 3,
    MOST_SHAPES = 256,      /* generation would otherwise add some for every length */
    LEAST_BF16_EXTENT = 32, /* less does not fill an AMX tile */
};

struct entry {
    struct product shape;
    bool accumulate;
    dnnl_primitive_t primitive; /* NULL if oneDNN has none for it */
    dnnl_memory_t memory[OPERANDS];
};

struct onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    bool takes_fp32;
    int count;
    struct entry entries[MOST_SHAPES];
};

bool onednn_is_linked(void)
{
    return true;
}

int64_t onednn_isa(void)
{
    return dnnl_get_effective_cpu_isa();
}

bool onednn_has_bf16(void)
{
    dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa(); /* each value has the lesser ones' bits */

    return (isa & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;
}

struct onednn *onednn_open(int threads, bool takes_fp32)
{
    struct onednn *onednn = calloc(1, sizeof *onednn);

    omp_set_num_threads(threads);
    if (onednn && dnnl_engine_create(&onednn->engine, dnnl_cpu, 0) == dnnl_success &&
        dnnl_stream_create(&onednn->stream, onednn->engine, dnnl_stream_default_flags) ==
            dnnl_success) {
        onednn->takes_fp32 = takes_fp32;
        return onednn;
    }
    onednn_close(onednn);
    return NULL;
}

void onednn_close(struct onednn *onednn)
{
    if (!onednn)
        return;
    for (int i = 0; i < onednn->count; i++) {
        dnnl_primitive_destroy(onednn->entries[i].primitive);
        for (int k = 0; k < OPERANDS; k++)
            dnnl_memory_destroy(onednn->entries[i].memory[k]);
    }
    dnnl_stream_destroy(onednn->stream);
    dnnl_engine_destroy(onednn->engine);
    free(onednn);
}

static dnnl_memory_t describe(const struct onednn *onednn, const struct matrix *matrix,
                              int64_t rows, int64_t columns)
{
    dnnl_dims_t dims = {rows, columns}, strides = {1, 1};
    dnnl_data_type_t type = matrix->dtype == DTYPE_BF16 ? dnnl_bf16 : dnnl_f32;
    dnnl_memory_t memory = NULL;
    dnnl_memory_desc_t description;

    strides[matrix->transposed] = matrix->stride;
#if DNNL_VERSION_MAJOR >= 3
    if (dnnl_memory_desc_create_with_strides(&description, 2, dims, type, strides) ==
        dnnl_success) {
        dnnl_memory_create(&memory, description, onednn->engine, DNNL_MEMORY_NONE);
        dnnl_memory_desc_destroy(description);
    }
#else
    if (dnnl_memory_desc_init_by_strides(&description, 2, dims, type, strides) == dnnl_success)
        dnnl_memory_create(&memory, &description, onednn->engine, DNNL_MEMORY_NONE);
#endif
    return memory;
}

static dnnl_primitive_desc_t describe_matmul(const struct onednn *onednn, const struct entry *entry,
                                             dnnl_primitive_attr_t attributes)
{
    dnnl_primitive_desc_t matmul = NULL;
#if DNNL_VERSION_MAJOR >= 3
    const_dnnl_memory_desc_t of[OPERANDS];
#else
    const dnnl_memory_desc_t *of[OPERANDS];
    dnnl_matmul_desc_t op;
#endif

    for (int k = 0; k < OPERANDS; k++)
        if (dnnl_memory_get_memory_desc(entry->memory[k], &of[k]) != dnnl_success)
            return NULL;
#if DNNL_VERSION_MAJOR >= 3
    dnnl_matmul_primitive_desc_create(&matmul, onednn->engine, of[0], of[1], NULL, of[2],
                                      attributes);
#else
    if (dnnl_matmul_desc_init(&op, of[0], of[1], NULL, of[2]) == dnnl_success)
        dnnl_primitive_desc_create(&matmul, &op, attributes, onednn->engine, NULL);
#endif
    return matmul;
}

static void create_primitive(const struct onednn *onednn, struct entry *entry)
{
    const struct product *p = &entry->shape;
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_post_ops_t post_ops = NULL;
    bool ready = dnnl_primitive_attr_create(&attributes) == dnnl_success &&
                 dnnl_post_ops_create(&post_ops) == dnnl_success;

    entry->memory[0] = describe(onednn, &p->a, p->m, p->k);
    entry->memory[1] = describe(onednn, &p->b, p->k, p->n);
    entry->memory[2] = describe(onednn, &p->c, p->m, p->n);
    if (ready && entry->accumulate)
#if DNNL_VERSION_MAJOR >= 3
        ready = dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef) == dnnl_success;
#else
        ready = dnnl_post_ops_append_sum(post_ops, 1) == dnnl_success;
#endif
    if (ready && dnnl_primitive_attr_set_post_ops(attributes, post_ops) == dnnl_success) {
        dnnl_primitive_desc_t matmul = describe_matmul(onednn, entry, attributes);

        if (matmul)
            dnnl_primitive_create(&entry->primitive, matmul);
        dnnl_primitive_desc_destroy(matmul);
    }
    dnnl_post_ops_destroy(post_ops);
    dnnl_primitive_attr_destroy(attributes);
}

static bool same_layout(const struct matrix *a, const struct matrix *b)
{
    return a->dtype == b->dtype && a->stride == b->stride && a->transposed == b->transposed;
}

static const struct entry *find(struct onednn *onednn, const struct product *p, bool accumulate)
{
    struct entry *entry = onednn->entries;

    for (; entry < onednn->entries + onednn->count; entry++)
        if (entry->shape.m == p->m && entry->shape.n == p->n && entry->shape.k == p->k &&
            entry->accumulate == accumulate && same_layout(&entry->shape.a, &p->a) &&
            same_layout(&entry->shape.b, &p->b) && same_layout(&entry->shape.c, &p->c))
            return entry;
    if (onednn->count == MOST_SHAPES)
        return NULL;
    onednn->count++;
    *entry = (struct entry){.shape = *p, .accumulate = accumulate};
    create_primitive(onednn, entry);
    return entry;
}

bool onednn_accepts(struct onednn *onednn, const struct product *p, bool accumulate)
{
    enum dtype type = p->a.dtype;
    bool is_large = MIN(MIN(p->m, p->n), p->k) >= LEAST_BF16_EXTENT;
    bool wanted = type == DTYPE_F32 ? onednn->takes_fp32
                                    : type == DTYPE_BF16 && is_large && onednn_has_bf16();

    if (!wanted || p->b.dtype != type || (p->c.dtype != type && p->c.dtype != DTYPE_F32) || !p->k)
        return false;

    const struct entry *entry = find(onednn, p, accumulate);
    return entry && entry->primitive;
}

void onednn_multiply(struct onednn *onednn, const struct product *p, bool accumulate)
{
    const struct entry *entry = find(onednn, p, accumulate);
    void *data[OPERANDS] = {p->a.data, p->b.data, p->c.data};
    dnnl_exec_arg_t args[OPERANDS] = {
        {.arg = DNNL_ARG_SRC}, {.arg = DNNL_ARG_WEIGHTS}, {.arg = DNNL_ARG_DST}};

    for (int k = 0; k < OPERANDS; k++) {
        args[k].memory = entry->memory[k];
        dnnl_memory_set_data_handle(entry->memory[k], data[k]);
    }
    if (dnnl_primitive_execute(entry->primitive, onednn->stream, OPERANDS, args) != dnnl_success ||
        dnnl_stream_wait(onednn->stream) != dnnl_success) {
        fputs("apt-train: oneDNN failed in a product, most likely for lack of memory\n", stderr);
        abort();
    }
}
