/* cublas.c: cuBLASLt on a Fortran BLAS, which is column-major as it is. */
#include <cublasLt.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "emulated/emulator.h"

void sgemm_(const char *transa, const char *transb, const int *m, const int *n, const int *k,
            const float *alpha, const float *a, const int *lda, const float *b, const int *ldb,
            const float *beta, float *c, const int *ldc, size_t transa_length,
            size_t transb_length);

enum { A, B, C, D, OPERANDS };

struct layout {
    int64_t rows, columns, lead, step;
    int32_t count;
    enum dtype dtype;
};

struct operation {
    int32_t transposes[2];
    uint32_t epilogue;
    int32_t processors; /* 0 for all */
    void *bias;         /* or its gradient */
};

/* An algorithm is the preference that it was chosen under, which it holds the call to. */
struct preference {
    uint64_t workspace;
    uint32_t alignments[OPERANDS], schemes;
};

#define TAKE(member) (REQUIRE(sizeInBytes == sizeof(member)), memcpy(&(member), buf, sizeInBytes))

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    current_card();
    *lightHandle = malloc(1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    free(lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? "success" : "an emulated error";
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld)
{
    struct layout layout = {.rows = (int64_t)rows,
                            .columns = (int64_t)cols,
                            .lead = ld,
                            .count = 1,
                            .dtype = type == CUDA_R_32F   ? DTYPE_F32
                                     : type == CUDA_R_16F ? DTYPE_F16
                                                          : DTYPE_BF16};

    REQUIRE(size >= sizeof layout && rows > 0 && cols > 0 && ld >= (int64_t)rows);
    REQUIRE(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF);
    memcpy(matLayout, &layout, sizeof layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes)
{
    struct layout *layout = (void *)matLayout;

    REQUIRE(attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ||
            attr == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    if (attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
        TAKE(layout->count);
    else
        TAKE(layout->step);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType)
{
    struct operation operation = {.epilogue = CUBLASLT_EPILOGUE_DEFAULT};

    REQUIRE(size >= sizeof operation && scaleType == CUDA_R_32F);
    REQUIRE(computeType == CUBLAS_COMPUTE_32F || computeType == CUBLAS_COMPUTE_32F_FAST_TF32);
    memcpy(matmulDesc, &operation, sizeof operation);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes)
{
    struct operation *operation = (void *)matmulDesc;

    if (attr == CUBLASLT_MATMUL_DESC_TRANSA || attr == CUBLASLT_MATMUL_DESC_TRANSB)
        TAKE(operation->transposes[attr == CUBLASLT_MATMUL_DESC_TRANSB]);
    else if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE)
        TAKE(operation->epilogue);
    else if (attr == CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET)
        TAKE(operation->processors);
    else
        REQUIRE(attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER), TAKE(operation->bias);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t size)
{
    struct preference preference = {.workspace = 0,
                                    .alignments = {256, 256, 256, 256},
                                    .schemes = CUBLASLT_REDUCTION_SCHEME_MASK};

    REQUIRE(size >= sizeof preference);
    memcpy(pref, &preference, sizeof preference);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes)
{
    struct preference *preference = (void *)pref;
    unsigned operand = attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;

    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        TAKE(preference->workspace);
    else if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        TAKE(preference->schemes);
    else
        REQUIRE(operand < OPERANDS), TAKE(preference->alignments[operand]);
    return CUBLAS_STATUS_SUCCESS;
}

struct matmul {
    struct operation operation;
    struct layout layouts[OPERANDS];
    const void *data[OPERANDS];
    float alpha, beta;
    int m, n, k;
    void *workspace;
};

static struct matmul check_shapes(cublasLtMatmulDesc_t operation,
                                  cublasLtMatrixLayout_t const layouts[OPERANDS])
{
    struct matmul p = {0};
    const struct layout *l = p.layouts;

    memcpy(&p.operation, operation, sizeof p.operation);
    for (int i = 0; i < OPERANDS; i++) {
        memcpy(&p.layouts[i], layouts[i], sizeof *l);
        REQUIRE(l[i].count == l[A].count);
    }

    bool a_turned = p.operation.transposes[A], b_turned = p.operation.transposes[B];
    p.m = (int)l[D].rows;
    p.n = (int)l[D].columns;
    p.k = (int)(a_turned ? l[A].rows : l[A].columns);
    REQUIRE(p.m == (a_turned ? l[A].columns : l[A].rows) && p.m == l[C].rows);
    REQUIRE(p.n == (b_turned ? l[B].rows : l[B].columns) && p.n == l[C].columns);
    REQUIRE(p.k == (b_turned ? l[B].columns : l[B].rows));
    REQUIRE(l[A].dtype == l[B].dtype && l[C].dtype == l[D].dtype);
    REQUIRE(l[D].dtype == l[A].dtype || l[D].dtype == DTYPE_F32);
    if (p.operation.epilogue == CUBLASLT_EPILOGUE_BGRADB)
        REQUIRE(p.operation.bias && b_turned && l[B].count == 1);
    else
        REQUIRE(p.operation.epilogue ==
                (p.operation.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT));
    return p;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount)
{
    REQUIRE(lightHandle && requestedAlgoCount > 0);
    check_shapes(operationDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    memcpy(&heuristicResultsArray[0].algo, preference, sizeof(struct preference));
    *returnAlgoCount = !is_planted("kernel") || ((struct layout *)Adesc)->dtype == DTYPE_F32;
    return CUBLAS_STATUS_SUCCESS;
}

/* A packed fp32 copy of one matrix of the batch. */
static float *gather(const struct matmul *p, int operand, int64_t index)
{
    const struct layout *l = &p->layouts[operand];
    float *packed = calloc((size_t)(l->rows * l->columns), sizeof *packed);

    REQUIRE(packed);
    for (int64_t j = 0; j < l->columns && (operand != C || p->beta != 0); j++) {
        int64_t first = index * l->step + j * l->lead;

        if (l->dtype == DTYPE_F32)
            memcpy(packed + j * l->rows, (const float *)p->data[operand] + first,
                   (size_t)l->rows * sizeof *packed);
        else
            for (int64_t i = 0; i < l->rows; i++)
                packed[j * l->rows + i] = element_get(p->data[operand], l->dtype, first + i);
    }
    return packed;
}

static bool multiply(void *payload)
{
    const struct matmul *p = payload;
    const struct layout *d = &p->layouts[D];
    bool a_turned = p->operation.transposes[A] != (p->m == p->k && is_planted("transpose"));
    int lda = (int)p->layouts[A].rows, ldb = (int)p->layouts[B].rows;

    memory_open();
    memset(p->workspace, 0xff, 1024);
    for (int64_t index = 0; index < d->count; index++) {
        float *a = gather(p, A, index), *b = gather(p, B, index), *c = gather(p, C, index);

        sgemm_(a_turned ? "T" : "N", p->operation.transposes[B] ? "T" : "N", &p->m, &p->n, &p->k,
               &p->alpha, a, &lda, b, &ldb, &p->beta, c, &p->m, 1, 1);
        for (int64_t j = 0; j < p->n; j++)
            for (int64_t i = 0; i < p->m; i++)
                element_set((void *)p->data[D], d->dtype, index * d->step + j * d->lead + i,
                            c[j * p->m + i] + (p->operation.epilogue == CUBLASLT_EPILOGUE_BIAS
                                                   ? element_get(p->operation.bias, d->dtype, i)
                                                   : 0));
        for (int64_t j = 0; j < p->n && p->operation.epilogue == CUBLASLT_EPILOGUE_BGRADB; j++) {
            float sum = 0;

            for (int64_t k = 0; k < p->k; k++)
                sum += b[k * ldb + j];
            element_set(p->operation.bias, d->dtype, j, sum);
        }
        free(a);
        free(b);
        free(c);
    }
    return true;
}

static void check_memory(const struct layout *l, const void *data, uint32_t alignment)
{
    int64_t size = dtype_size(l->dtype), step = l->count > 1 ? l->step : 0;
    int64_t elements = (l->count - 1) * step + (l->columns - 1) * l->lead + l->rows;

    REQUIRE(is_device_memory(data, (size_t)(elements * size)));
    REQUIRE(((uintptr_t)data | (uintptr_t)((l->lead | step) * size)) % alignment == 0);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t Adesc,
                              const void *b, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *c, cublasLtMatrixLayout_t Cdesc, void *d,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream)
{
    struct matmul p =
        check_shapes(computeDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    struct preference chosen;

    memcpy(&chosen, algo, sizeof chosen);
    memcpy(p.data, (const void *[]){a, b, c, d}, sizeof p.data);
    p.alpha = *(const float *)alpha;
    p.beta = *(const float *)beta;
    p.workspace = workspace;
    REQUIRE(lightHandle && d != a && d != b && (c != d || p.layouts[C].lead == p.layouts[D].lead));
    REQUIRE((uintptr_t)workspace % 256 == 0 && workspaceSizeInBytes >= chosen.workspace);
    REQUIRE(is_device_memory(workspace, workspaceSizeInBytes));
    REQUIRE(!p.operation.bias ||
            is_device_memory(p.operation.bias,
                             (size_t)((p.operation.epilogue == CUBLASLT_EPILOGUE_BIAS ? p.m : p.n) *
                                      dtype_size(p.layouts[D].dtype))));
    for (int i = 0; i < OPERANDS; i++)
        check_memory(&p.layouts[i], p.data[i], chosen.alignments[i]);
    tally("cublas", 2.0 * (double)p.layouts[D].count * p.m * p.n * p.k);
    if (p.operation.processors)
        tally("sparing", 1);
    enqueue_kernel(stream, multiply, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}
