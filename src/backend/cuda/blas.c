/* blas.c: cuBLASLt is column-major, so it is asked for c^T = b^T a^T, which is c by rows. */
#include <cublasLt.h>
#include <xxhash.h>

#include "backend/cuda/products.h"
#include "console/console.h"
#include "os/library.h"

/* clang-format off */
#define FUNCTIONS(X) \
    X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusString) X(cublasLtMatmul) \
    X(cublasLtMatmulAlgoGetHeuristic) \
    X(cublasLtMatmulDescInit_internal) X(cublasLtMatmulDescSetAttribute) \
    X(cublasLtMatrixLayoutInit_internal) X(cublasLtMatrixLayoutSetAttribute) \
    X(cublasLtMatmulPreferenceInit_internal) X(cublasLtMatmulPreferenceSetAttribute)
/* clang-format on */

static struct {
    FUNCTIONS(FUNCTION_MEMBER)
} functions;

/* The heuristic takes longer than a small product, so its answers are kept. */
struct choice {
    uint64_t problem; /* a hash of all that it was asked */
    bool exists;
    cublasLtMatmulAlgo_t algorithm;
};

enum { CHOICES = 4096 };

struct blas {
    cublasLtHandle_t handle;
    bool tf32, has_warned;
    struct choice choices[CHOICES];
};

enum { LEFT, RIGHT, ADDEND, RESULT, OPERANDS }; /* the library's A, B, C and D */

struct problem {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t layouts[OPERANDS];
    void *data[OPERANDS];
    uint32_t alignments[OPERANDS];
    uint64_t hash;
};

static void check(cublasStatus_t status, const char *call)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        cuda_abort("%s gives %s", call, functions.cublasLtGetStatusString(status));
}

#define BLAS(name, ...) check(functions.name(__VA_ARGS__), #name)
#define SET(name, object, attribute, type, value) \
    BLAS(name, object, attribute, &(type){value}, sizeof(type))

int blas_load(struct error *err)
{
    const struct symbol symbols[] = {FUNCTIONS(FUNCTION_SYMBOL)};

    return library_load("libcublasLt.so." STRING_OF(CUBLAS_VER_MAJOR), CUDA_LIBRARY_DIR, symbols,
                        COUNT(symbols), err);
}

int blas_open(struct cuda_state *state, bool tf32, struct error *err)
{
    struct blas *blas = NEW(state->arena, struct blas);

    TRY(blas_load(err));

    cublasStatus_t status = functions.cublasLtCreate(&blas->handle);
    if (status != CUBLAS_STATUS_SUCCESS)
        return FAIL(err, NOWHERE, "cuBLASLt does not start: %s",
                    functions.cublasLtGetStatusString(status));
    blas->tf32 = tf32;
    state->blas = blas;
    return 0;
}

void blas_close(struct blas *blas)
{
    if (blas)
        functions.cublasLtDestroy(blas->handle);
}

/* The largest power of two, up to 256, that divides all the offsets that are or-ed together. */
static uint32_t alignment_of(uint64_t offsets)
{
    offsets |= 256;
    return (uint32_t)(offsets & -offsets);
}

static void note(struct problem *p, const int64_t *facts, int count)
{
    p->hash = XXH3_64bits_withSeed(facts, (size_t)count * sizeof *facts, p->hash);
}

/* `m` is [rows, columns] by our convention. */
static void describe(struct problem *p, int operand, struct matrix m, int64_t rows, int64_t columns,
                     int64_t count, int64_t step)
{
    static const cudaDataType types[] = {
        [DTYPE_F32] = CUDA_R_32F, [DTYPE_BF16] = CUDA_R_16BF, [DTYPE_F16] = CUDA_R_16F};
    cublasLtMatrixLayout_t layout = &p->layouts[operand];
    int64_t size = dtype_size(m.dtype);

    assert(m.dtype <= DTYPE_F16);
    BLAS(cublasLtMatrixLayoutInit_internal, layout, sizeof *layout, types[m.dtype],
         (uint64_t)(m.transposed ? rows : columns), (uint64_t)(m.transposed ? columns : rows),
         m.stride);
    if (count > 1) {
        SET(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t,
            (int32_t)count);
        SET(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            int64_t, step);
    }
    p->data[operand] = m.data;
    p->alignments[operand] =
        alignment_of((uintptr_t)m.data | (uint64_t)((m.stride | (count > 1 ? step : 0)) * size));

    const int64_t facts[] = {m.dtype, m.stride, m.transposed, rows,
                             columns, count,    step,         p->alignments[operand]};
    note(p, facts, COUNT(facts));
}

static void pose(const struct cuda_state *state, struct problem *p, const struct products *all)
{
    const struct product *f = &all->first;
    cublasLtMatmulDesc_t operation = &p->operation;

    BLAS(cublasLtMatmulDescInit_internal, operation, sizeof *operation,
         state->blas->tf32 && f->a.dtype == DTYPE_F32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                      : CUBLAS_COMPUTE_32F,
         CUDA_R_32F);
    SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
        f->b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
        f->a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, int32_t,
        sm_count_target(state));
    note(p, (const int64_t[]){sm_count_target(state)}, 1);

    void *vector = all->row_sums ? all->row_sums : f->bias.data;
    if (vector) {
        uint32_t epilogue = all->row_sums ? CUBLASLT_EPILOGUE_BGRADB : CUBLASLT_EPILOGUE_BIAS;

        SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
            epilogue);
        SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, void *,
            vector);
        note(p, (const int64_t[]){epilogue, alignment_of((uintptr_t)vector)}, 2);
    }
    describe(p, LEFT, f->b, f->k, f->n, all->count, all->b_step);
    describe(p, RIGHT, f->a, f->m, f->k, all->count, all->a_step);
    describe(p, ADDEND, f->addend.data ? f->addend : f->c, f->m, f->n, all->count, all->c_step);
    describe(p, RESULT, f->c, f->m, f->n, all->count, all->c_step);
}

static struct choice choose(const struct cuda_state *state, struct problem *p)
{
    static const cublasLtMatmulPreferenceAttributes_t least_alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;

    BLAS(cublasLtMatmulPreferenceInit_internal, &preference, sizeof preference);
    SET(cublasLtMatmulPreferenceSetAttribute, &preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        uint64_t, (uint64_t)state->for_blas.bytes);
    /* The other schemes would round a split sum's parts to 16 bits. */
    SET(cublasLtMatmulPreferenceSetAttribute, &preference,
        CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
        CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    for (int i = 0; i < OPERANDS; i++)
        SET(cublasLtMatmulPreferenceSetAttribute, &preference, least_alignments[i], uint32_t,
            p->alignments[i]);

    cublasStatus_t status = functions.cublasLtMatmulAlgoGetHeuristic(
        state->blas->handle, &p->operation, &p->layouts[LEFT], &p->layouts[RIGHT],
        &p->layouts[ADDEND], &p->layouts[RESULT], &preference, 1, &best, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED)
        check(status, "cublasLtMatmulAlgoGetHeuristic");
    return (struct choice){.problem = p->hash,
                           .exists = status == CUBLAS_STATUS_SUCCESS && found > 0,
                           .algorithm = best.algo};
}

bool blas_multiply(const struct cuda_state *state, const struct products *products)
{
    const float alpha = 1, beta = products->first.addend.data ? 1 : 0;
    struct problem p = {0};

    pose(state, &p, products);

    struct choice *choice = &state->blas->choices[p.hash % CHOICES];
    if (choice->problem != p.hash)
        *choice = choose(state, &p);
    if (choice->exists)
        BLAS(cublasLtMatmul, state->blas->handle, &p.operation, &alpha, p.data[LEFT],
             &p.layouts[LEFT], p.data[RIGHT], &p.layouts[RIGHT], &beta, p.data[ADDEND],
             &p.layouts[ADDEND], p.data[RESULT], &p.layouts[RESULT], &choice->algorithm,
             state->for_blas.memory, (size_t)state->for_blas.bytes, state->stream);
    return choice->exists;
}

void blas_warn_of_decline(const struct cuda_state *state, const struct product *p)
{
    if (state->blas->has_warned)
        return;
    state->blas->has_warned = true;
    console_from_any_rank(arena_printf(
        state->arena,
        "warning: cuBLASLt has no %s kernel for a product of %" PRId64 " x %" PRId64 " by %" PRId64
        " x %" PRId64 ", so it and any like it run in fp32, which will be slow",
        dtype_name(p->a.dtype), p->m, p->k, p->k, p->n));
}
