/* grouped.c: small groups go to cuBLAS in one call, as launching each would take longer than its
 * work. That call takes one type for all operands, so weight gradients, which are fp32, go to
 * cuBLASLt one by one, as large groups do. */
#include "backend/cuda/experts/grouped.h"

#include <cublas_v2.h>

#include "os/library.h"

/* clang-format off */
#define FUNCTIONS(X) \
    X(cublasCreate_v2) X(cublasDestroy_v2) X(cublasSetStream_v2) X(cublasSetWorkspace_v2) \
    X(cublasSetMathMode) X(cublasSetSmCountTarget) X(cublasGemmGroupedBatchedEx)
/* clang-format on */

static struct {
    FUNCTIONS(FUNCTION_MEMBER)
} functions;

/* About 50 microseconds of an H100, in which cuBLASLt can choose and launch a kernel. */
static const double LARGE_GROUP_FLOPS = 3e10;

enum { A, B, C, OPERANDS }; /* the library's: it is column-major, so its A is our b */
enum { PRODUCTS_OF_A_FETCH = 9, PRODUCTS_IN_FLIGHT = 256 };

struct noted_groups {
    struct rows_place place;
    int32_t *sizes;
};

/* The arrays have an item for each group that has rows. */
struct grouped {
    cublasHandle_t handle; /* NULL without the library */
    int64_t most;
    int32_t *sizes;
    void **pointers; /* pinned: [PRODUCTS_IN_FLIGHT][OPERANDS][most] */
    int in_flight;   /* since the last wait */
    LIST(struct noted_groups) noted;

    cublasOperation_t *transposes[2];
    int *m, *n, *k, *leads[OPERANDS], *ones;
    float *alphas, *betas;
};

static void check(cublasStatus_t status, const char *call)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        cuda_abort("%s gives status %d", call, (int)status);
}

#define BLAS(name, ...) check(functions.name(__VA_ARGS__), #name)

static const char *open_library(const struct cuda_state *state, struct grouped *g)
{
    const struct symbol symbols[] = {FUNCTIONS(FUNCTION_SYMBOL)};
    struct error err;

    if (library_load("libcublas.so." STRING_OF(CUBLAS_VER_MAJOR), CUDA_LIBRARY_DIR, symbols,
                     COUNT(symbols), &err) != 0)
        return arena_printf(state->arena, "%s, so small experts will be slow", err.message);
    BLAS(cublasCreate_v2, &g->handle);
    BLAS(cublasSetStream_v2, g->handle, state->stream);
    BLAS(cublasSetWorkspace_v2, g->handle, state->for_blas.memory, (size_t)state->for_blas.bytes);
    BLAS(cublasSetMathMode, g->handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    return NULL;
}

const char *grouped_prepare(struct cuda_state *state, const struct backend *backend, int64_t count)
{
    struct arena *arena = state->arena;
    const char *warning = NULL;

    if (!state->grouped)
        warning = open_library(state, state->grouped = NEW(arena, struct grouped));

    struct grouped *g = state->grouped;
    int **numbers[] = {&g->m, &g->n, &g->k, &g->leads[A], &g->leads[B], &g->leads[C], &g->ones};
    if (count <= g->most)
        return warning;
    g->most = count;
    g->noted.count = 0;
    g->sizes = NEW_ARRAY(arena, int32_t, count);
    g->pointers = backend->gpu->new_pinned(backend, count * PRODUCTS_IN_FLIGHT * OPERANDS *
                                                        (int64_t)sizeof *g->pointers);
    for (int i = 0; i < COUNT(g->transposes); i++)
        g->transposes[i] = NEW_ARRAY(arena, cublasOperation_t, count);
    for (int i = 0; i < COUNT(numbers); i++)
        *numbers[i] = NEW_ARRAY(arena, int, count);
    g->alphas = NEW_ARRAY(arena, float, count);
    g->betas = NEW_ARRAY(arena, float, count);
    return warning;
}

void grouped_close(struct grouped *grouped)
{
    if (grouped && grouped->handle)
        functions.cublasDestroy_v2(grouped->handle);
}

/* NULL if none were noted. */
static int32_t *noted_sizes(const struct grouped *g, struct rows_place place)
{
    EACH (noted, g->noted)
        if (noted.place.value == place.value && noted.place.data == place.data)
            return noted.sizes;
    return NULL;
}

struct row_groups grouped_fetch(const struct backend *backend, const int32_t *sizes, int64_t count,
                                struct rows_place same_as)
{
    struct grouped *g = state_of(backend)->grouped;
    struct row_groups groups = {.sizes = noted_sizes(g, same_as), .count = count};

    assert(count <= g->most);
    if (count == 0)
        return groups;
    if (!groups.sizes || g->in_flight + PRODUCTS_OF_A_FETCH > PRODUCTS_IN_FLIGHT) {
        backend->download(backend, g->sizes, sizes, count * (int64_t)sizeof *sizes);
        groups.sizes = g->sizes;
        g->in_flight = 0;
    }
    for (int64_t i = 0; i < count; i++)
        groups.rows += groups.sizes[i];
    return groups;
}

/* On trial, a kernel's operands are drawn anew, and are not what an earlier one wrote. */
void grouped_note(const struct backend *backend, const struct row_groups *groups,
                  struct rows_place place)
{
    struct cuda_state *state = state_of(backend);
    struct grouped *g = state->grouped;
    int32_t *sizes = noted_sizes(g, place);

    if (!place.value || backend->is_on_trial)
        return;
    if (!sizes) {
        sizes = NEW_ARRAY(state->arena, int32_t, g->most);
        PUSH(state->arena, g->noted, (struct noted_groups){.place = place, .sizes = sizes});
    }
    memcpy(sizes, groups->sizes, (size_t)groups->count * sizeof *sizes);
}

static struct product product_of_group(struct product p, int64_t group, struct range rows)
{
    if (p.a.transposed) {
        p.k = range_size(rows);
        p.a = matrix_from(p.a, 0, rows.begin);
        p.b = matrix_from(p.b, rows.begin, 0);
        p.c = matrix_from(p.c, group * p.m, 0);
        p.addend = matrix_from(p.addend, group * p.m, 0);
    } else {
        p.m = range_size(rows);
        p.a = matrix_from(p.a, rows.begin, 0);
        p.b = p.b.transposed ? matrix_from(p.b, 0, group * p.n) : matrix_from(p.b, group * p.k, 0);
        p.c = matrix_from(p.c, rows.begin, 0);
        p.addend = matrix_from(p.addend, rows.begin, 0);
    }
    return p;
}

/* The library cannot see the pointers, and takes them to be as aligned as the sizes allow. */
static bool is_aligned(struct matrix m)
{
    return ((uintptr_t)m.data | (uintptr_t)(m.stride * dtype_size(m.dtype))) % 16 == 0;
}

static bool suits_one_call(const struct grouped *g, const struct row_groups *groups,
                           const struct product *p)
{
    double flops = 2.0 * (double)groups->rows * (double)p->n * (double)p->k;

    return g->handle && groups->count > 1 && !p->a.transposed && flops > 0 &&
           flops < LARGE_GROUP_FLOPS * (double)groups->count && p->a.dtype != DTYPE_F32 &&
           p->b.dtype == p->a.dtype && p->c.dtype == p->a.dtype && is_aligned(p->a) &&
           is_aligned(p->b) && is_aligned(p->c);
}

static void list_group(struct grouped *g, int index, const struct product *p, void **pointers)
{
    const struct matrix operands[OPERANDS] = {p->b, p->a, p->c};

    assert(!p->addend.data || p->addend.data == p->c.data);
    for (int i = 0; i < OPERANDS; i++) {
        pointers[i * g->most + index] = operands[i].data;
        g->leads[i][index] = (int)operands[i].stride;
        if (i != C)
            g->transposes[i][index] = operands[i].transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    }
    g->m[index] = (int)p->n;
    g->n[index] = (int)p->m;
    g->k[index] = (int)p->k;
    g->ones[index] = 1;
    g->alphas[index] = 1;
    g->betas[index] = p->addend.data ? 1 : 0;
}

/* False, with nothing done, if the library has no kernel for it. */
static bool multiply_in_one_call(const struct cuda_state *state, const struct row_groups *groups,
                                 const struct product *whole)
{
    struct grouped *g = state->grouped;
    struct room room = state->for_widening;
    int64_t bytes = OPERANDS * g->most * (int64_t)sizeof *g->pointers;
    void **pointers = g->pointers + g->most * OPERANDS * g->in_flight++;
    void **on_gpu = room_take(&room, bytes);
    cudaDataType type = whole->a.dtype == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_16F;
    struct range rows = {0};
    int listed = 0;

    assert(g->in_flight <= PRODUCTS_IN_FLIGHT);
    for (int64_t i = 0; i < groups->count; i++) {
        rows = (struct range){rows.end, rows.end + groups->sizes[i]};

        struct product p = product_of_group(*whole, i, rows);
        if (p.m > 0)
            list_group(g, listed++, &p, pointers);
    }
    state->gpu.copy(state->gpu.compute, on_gpu, pointers, bytes);
    BLAS(cublasSetSmCountTarget, g->handle, sm_count_target(state));

    cublasStatus_t status = functions.cublasGemmGroupedBatchedEx(
        g->handle, g->transposes[A], g->transposes[B], g->m, g->n, g->k, g->alphas,
        (const void *const *)on_gpu + A * g->most, type, g->leads[A],
        (const void *const *)on_gpu + B * g->most, type, g->leads[B], g->betas,
        on_gpu + C * g->most, type, g->leads[C], listed, g->ones, CUBLAS_COMPUTE_32F);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED)
        check(status, "cublasGemmGroupedBatchedEx");
    return status == CUBLAS_STATUS_SUCCESS;
}

void grouped_multiply(const struct cuda_state *state, const struct row_groups *groups,
                      struct product p)
{
    struct range rows = {0};

    if (suits_one_call(state->grouped, groups, &p) && multiply_in_one_call(state, groups, &p))
        return;
    for (int64_t i = 0; i < groups->count; i++) {
        rows = (struct range){rows.end, rows.end + groups->sizes[i]};

        struct product own = product_of_group(p, i, rows);
        if (own.k > 0 || !own.addend.data)
            cuda_multiply(state, (struct products){.first = own, .count = 1});
    }
}
