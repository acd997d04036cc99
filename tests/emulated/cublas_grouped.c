/* cublas_grouped.c: cuBLAS's grouped product, in the 16-bit types that the back end asks of it. */
#include <cublas_v2.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "emulated/emulator.h"

struct cublasContext {
    cudaStream_t stream;
    void *workspace;
    bool sums_in_fp32;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle)
{
    current_card();
    *handle = calloc(1, sizeof **handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle)
{
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

/* As the real one does, it forgets the workspace. */
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t streamId)
{
    handle->stream = streamId;
    handle->workspace = NULL;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace,
                                     size_t workspaceSizeInBytes)
{
    REQUIRE((uintptr_t)workspace % 256 == 0 && is_device_memory(workspace, workspaceSizeInBytes));
    handle->workspace = workspace;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    handle->sums_in_fp32 = mode & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetSmCountTarget(cublasHandle_t handle, int smCountTarget)
{
    REQUIRE(handle && smCountTarget >= 0);
    return CUBLAS_STATUS_SUCCESS;
}

enum { A, B, C, OPERANDS };

/* Its pointers are read only when it runs. */
struct group {
    const void *const *pointers[OPERANDS];
    int64_t m, n, k, leads[OPERANDS];
    bool turned[OPERANDS];
    float alpha, beta;
    enum dtype dtype;
};

static int64_t index_in(const struct group *g, int operand, int64_t row, int64_t column)
{
    return g->turned[operand] ? row * g->leads[operand] + column : column * g->leads[operand] + row;
}

static void *checked(const struct group *g, int operand, int64_t rows, int64_t columns)
{
    const void *data = *g->pointers[operand];

    REQUIRE(g->leads[operand] >= (g->turned[operand] ? columns : rows));
    REQUIRE((uintptr_t)data % 16 == 0);
    REQUIRE(is_device_memory(data, 2 * (size_t)(index_in(g, operand, rows - 1, columns - 1) + 1)));
    return (void *)data;
}

static bool multiply(void *payload)
{
    const struct group *g = payload;

    memory_open();

    const void *a = checked(g, A, g->m, g->k), *b = checked(g, B, g->k, g->n);
    void *c = checked(g, C, g->m, g->n);
    for (int64_t j = 0; j < g->n; j++)
        for (int64_t i = 0; i < g->m; i++) {
            float sum = 0, start = g->beta ? element_get(c, g->dtype, index_in(g, C, i, j)) : 0;

            for (int64_t k = 0; k < g->k; k++)
                sum += element_get(a, g->dtype, index_in(g, A, i, k)) *
                       element_get(b, g->dtype, index_in(g, B, k, j));
            element_set(c, g->dtype, index_in(g, C, i, j), g->alpha * sum + g->beta * start);
        }
    return true;
}

cublasStatus_t cublasGemmGroupedBatchedEx(
    cublasHandle_t handle, const cublasOperation_t transa_array[],
    const cublasOperation_t transb_array[], const int m_array[], const int n_array[],
    const int k_array[], const void *alpha_array, const void *const Aarray[], cudaDataType_t Atype,
    const int lda_array[], const void *const Barray[], cudaDataType_t Btype, const int ldb_array[],
    const void *beta_array, void *const Carray[], cudaDataType_t Ctype, const int ldc_array[],
    int group_count, const int group_size[], cublasComputeType_t computeType)
{
    REQUIRE(handle->workspace && handle->sums_in_fp32 && computeType == CUBLAS_COMPUTE_32F);
    REQUIRE(Atype == Btype && Atype == Ctype && (Atype == CUDA_R_16BF || Atype == CUDA_R_16F));
    if (is_planted("kernel"))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    for (int i = 0; i < group_count; i++) {
        struct group g = {
            .pointers = {Aarray + i, Barray + i, (const void *const *)Carray + i},
            .m = m_array[i],
            .n = n_array[i],
            .k = k_array[i],
            .leads = {lda_array[i], ldb_array[i], ldc_array[i]},
            .turned = {transa_array[i] == CUBLAS_OP_T, transb_array[i] == CUBLAS_OP_T},
            .alpha = ((const float *)alpha_array)[i],
            .beta = ((const float *)beta_array)[i],
            .dtype = Atype == CUDA_R_16BF ? DTYPE_BF16 : DTYPE_F16,
        };

        REQUIRE(group_size[i] == 1 && g.m > 0 && g.n > 0 && g.k > 0);
        for (int operand = 0; operand < OPERANDS; operand++)
            REQUIRE(is_device_memory(g.pointers[operand], sizeof(void *)));
        tally("grouped", 2.0 * (double)(g.m * g.n * g.k));
        enqueue(handle->stream, multiply, &g, sizeof g);
    }
    return CUBLAS_STATUS_SUCCESS;
}
