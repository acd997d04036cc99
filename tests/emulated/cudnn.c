/* cudnn.c: runs a cuDNN graph one operation at a time, which shows what the graph means. Whether
 * the real library takes it is for cudnn_accepts.c to show. */
#include <cudnn.h>
#include <math.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/dtype.h"
#include "emulated/emulator.h"

enum { RANK = 4, MOST_TENSORS = 16 };

struct attribute {
    cudnnBackendAttributeName_t name;
    int64_t count;
    void *values;
};

struct object {
    struct arena arena;
    cudnnBackendDescriptorType_t kind;
    bool is_final;
    LIST(struct attribute) attributes;
    float *values; /* a tensor's, packed, while its graph runs */
};

struct cudnnContext {
    cudaStream_t stream;
};

static const struct attribute *find(const struct object *o, cudnnBackendAttributeName_t name)
{
    for (int i = 0; i < o->attributes.count; i++)
        if (o->attributes.at[i].name == name)
            return &o->attributes.at[i];
    return NULL;
}

static const struct attribute *need(const struct object *o, cudnnBackendAttributeName_t name)
{
    REQUIRE(o && find(o, name));
    return find(o, name);
}

#define ALL(type, of, name) ((type *)need(of, CUDNN_ATTR_##name)->values)
#define ONE(type, of, name) (*ALL(type, of, name))
#define PART(of, name) (find(of, CUDNN_ATTR_##name) ? ONE(struct object *, of, name) : NULL)
#define DIMS(tensor) ALL(int64_t, tensor, TENSOR_DIMENSIONS)

size_t cudnnGetVersion(void)
{
    return CUDNN_VERSION;
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    return status == CUDNN_STATUS_SUCCESS ? "success" : "an emulated error";
}

void cudnnGetLastErrorString(char *message, size_t max_size)
{
    REQUIRE(max_size > 0);
    message[0] = '\0';
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    REQUIRE((*handle = calloc(1, sizeof **handle)));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor)
{
    struct object *o = calloc(1, sizeof *o);

    REQUIRE(o);
    o->kind = descriptorType;
    *descriptor = o;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
    arena_free(&((struct object *)descriptor)->arena);
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements)
{
    struct object *o = descriptor;
    bool is_wide = attributeType == CUDNN_TYPE_INT64 || attributeType == CUDNN_TYPE_VOID_PTR ||
                   attributeType == CUDNN_TYPE_HANDLE ||
                   attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    size_t size = is_wide ? 8 : attributeType == CUDNN_TYPE_BOOLEAN ? 1 : 4;

    REQUIRE(!o->is_final);
    PUSH(&o->arena, o->attributes,
         (struct attribute){.name = attributeName,
                            .count = elementCount,
                            .values = arena_copy(&o->arena, arrayOfElements, elementCount, size)});
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor)
{
    ((struct object *)descriptor)->is_final = true;
    return CUDNN_STATUS_SUCCESS;
}

static const struct attribute *operations_of(const struct object *plan)
{
    const struct object *configuration = plan->kind == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR
                                             ? plan
                                             : PART(plan, EXECUTION_PLAN_ENGINE_CONFIG);

    return need(ONE(struct object *, configuration, ENGINEHEUR_OPERATION_GRAPH),
                CUDNN_ATTR_OPERATIONGRAPH_OPS);
}

/* Like the real one, it keeps the scores' gradient: two bytes for each. */
static int64_t workspace_of(const struct object *plan)
{
    const struct attribute *operations = operations_of(plan);

    for (int64_t i = 0; i < operations->count; i++) {
        const struct object *turned =
            PART(((struct object **)operations->values)[i], OPERATION_RESHAPE_XDESC);

        if (turned)
            return 2 * DIMS(turned)[0] * DIMS(turned)[1] * DIMS(turned)[2] * DIMS(turned)[3];
    }
    return 0;
}

/* The rules are those that NVIDIA's front end checks for attention, on the cards that allow least.
 * The first product is q k^T. */
static bool has_engine(const struct object *heuristic)
{
    struct object *const *operation =
        ALL(struct object *, PART(heuristic, ENGINEHEUR_OPERATION_GRAPH), OPERATIONGRAPH_OPS);

    while ((*operation)->kind != CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        operation++;

    const struct object *q = PART(*operation, OPERATION_MATMUL_ADESC);
    const struct object *keys = PART(*operation, OPERATION_MATMUL_BDESC);
    int64_t positions = DIMS(q)[2], head_size = DIMS(q)[3];
    return head_size % 8 == 0 && head_size <= 128 && DIMS(q)[1] % DIMS(keys)[1] == 0 &&
           ALL(int64_t, q, TENSOR_STRIDES)[3] == 1 && ALL(int64_t, keys, TENSOR_STRIDES)[2] == 1 &&
           positions * DIMS(keys)[3] > 1 && !(positions > 64 && is_planted("engine"));
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements)
{
    struct object *o = descriptor;

    REQUIRE(requestedElementCount > 0);
    *elementCount = attributeName != CUDNN_ATTR_ENGINE_NUMERICAL_NOTE;
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS && (*elementCount = has_engine(o)))
        cudnnBackendSetAttribute(*(void **)arrayOfElements, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                                 attributeType, 1, ALL(void, o, ENGINEHEUR_OPERATION_GRAPH));
    if (attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE ||
        attributeName == CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE)
        *(int64_t *)arrayOfElements = workspace_of(o);
    return CUDNN_STATUS_SUCCESS;
}

struct execution {
    const struct object *plan;
    int count;
    int64_t ids[MOST_TENSORS];
    void *data[MOST_TENSORS], *workspace;
    float scalars[MOST_TENSORS]; /* of those given by value, which are read at the call */
    struct arena arena;
    LIST(struct object *) valued;
};

static int64_t count_of(const struct object *t)
{
    return DIMS(t)[0] * DIMS(t)[1] * DIMS(t)[2] * DIMS(t)[3];
}

/* For each element of `of`, in order, its place in an array with these dimensions and strides. A
 * dimension that is shorter there is shared by runs of elements. */
static int64_t *places(struct execution *e, const struct object *of, const int64_t *dims,
                       const int64_t *strides)
{
    const int64_t *extents = DIMS(of),
                  packed[] = {dims[1] * dims[2] * dims[3], dims[2] * dims[3], dims[3], 1};
    int64_t *at = NEW_ARRAY(&e->arena, int64_t, count_of(of)), done = 1;

    for (int d = RANK - 1; d >= 0; done *= extents[d--]) {
        REQUIRE(extents[d] % dims[d] == 0);
        for (int64_t i = 1; i < extents[d]; i++)
            for (int64_t j = 0, step = i / (extents[d] / dims[d]) * (strides ? strides : packed)[d];
                 j < done; j++)
                at[i * done + j] = at[j] + step;
    }
    return at;
}

static int64_t *places_in_memory(struct execution *e, const struct object *t)
{
    return places(e, t, DIMS(t), ALL(int64_t, t, TENSOR_STRIDES));
}

static enum dtype dtype_of(const struct object *t)
{
    cudnnDataType_t type = ONE(cudnnDataType_t, t, TENSOR_DATA_TYPE);

    return type == CUDNN_DATA_BFLOAT16 ? DTYPE_BF16
           : type == CUDNN_DATA_HALF   ? DTYPE_F16
                                       : DTYPE_F32;
}

static void *memory_of(struct execution *e, const struct object *t, const int64_t *at)
{
    int i = 0;

    while (i < e->count && e->ids[i] != ONE(int64_t, t, TENSOR_UNIQUE_ID))
        i++;
    REQUIRE(i < e->count && !ONE(bool, t, TENSOR_IS_VIRTUAL));
    if (ONE(bool, t, TENSOR_IS_BY_VALUE))
        return &e->scalars[i];
    REQUIRE((int64_t)(uintptr_t)e->data[i] % ONE(int64_t, t, TENSOR_BYTE_ALIGNMENT) == 0);
    REQUIRE(is_device_memory(e->data[i],
                             (size_t)((at[count_of(t) - 1] + 1) * dtype_size(dtype_of(t)))));
    return e->data[i];
}

static float *new_values(struct execution *e, struct object *t)
{
    REQUIRE(t && t->is_final && !t->values);
    PUSH(&e->arena, e->valued, t);
    return t->values = NEW_ARRAY(&e->arena, float, count_of(t));
}

static const float *values_of(struct execution *e, struct object *t)
{
    if (t->values)
        return t->values;

    const int64_t *at = places_in_memory(e, t);
    const void *memory = memory_of(e, t, at);
    float *values = new_values(e, t);
    enum dtype dtype = dtype_of(t);
    for (int64_t i = count_of(t) - 1; i >= 0; i--)
        values[i] = element_get(memory, dtype, at[i]);
    return values;
}

/* Rounds a result to its type, and stores it unless it is virtual. */
static void settle(struct execution *e, const struct object *t)
{
    const int64_t *at = places_in_memory(e, t);
    void *memory = ONE(bool, t, TENSOR_IS_VIRTUAL) ? NULL : memory_of(e, t, at);
    enum dtype dtype = dtype_of(t);

    for (int64_t i = count_of(t) - 1; i >= 0; i--) {
        uint32_t word;

        element_set(&word, dtype, 0, t->values[i]);
        t->values[i] = element_get(&word, dtype, 0);
        if (memory)
            element_set(memory, dtype, at[i], t->values[i]);
    }
}

static float formula(cudnnPointwiseMode_t mode, const float *x, bool flips)
{
    switch (mode) {
    case CUDNN_POINTWISE_ADD:
        return x[0] + x[1];
    case CUDNN_POINTWISE_SUB:
        return x[0] - x[1];
    case CUDNN_POINTWISE_MUL:
        return x[0] * x[1];
    case CUDNN_POINTWISE_DIV:
        return x[0] / x[1];
    case CUDNN_POINTWISE_IDENTITY:
        return x[0];
    case CUDNN_POINTWISE_EXP:
        return expf(x[0]);
    case CUDNN_POINTWISE_LOG:
        return logf(x[0]);
    case CUDNN_POINTWISE_CMP_GE:
        return x[flips] >= x[!flips] ? 1 : 0;
    case CUDNN_POINTWISE_CMP_GT:
        return x[0] > x[1] ? 1 : 0;
    default:
        REQUIRE(mode == CUDNN_POINTWISE_BINARY_SELECT);
        return x[2] != 0 ? x[0] : x[1];
    }
}

static struct object *pointwise(struct execution *e, const struct object *op)
{
    struct object *in[] = {PART(op, OPERATION_POINTWISE_XDESC), PART(op, OPERATION_POINTWISE_BDESC),
                           PART(op, OPERATION_POINTWISE_TDESC)};
    struct object *how = PART(op, OPERATION_POINTWISE_PW_DESCRIPTOR),
                  *out = PART(op, OPERATION_POINTWISE_YDESC);
    cudnnPointwiseMode_t mode = ONE(cudnnPointwiseMode_t, how, POINTWISE_MODE);
    int64_t *at[COUNT(in)] = {0}, axis_only[RANK] = {0};
    float *y = new_values(e, out), x[COUNT(in)] = {0};
    bool flips = is_planted("mask"), counts = mode == CUDNN_POINTWISE_GEN_INDEX;

    if (counts)
        axis_only[ONE(int64_t, how, POINTWISE_AXIS)] = 1;
    for (int k = 0; k < COUNT(in) && in[k]; k++) {
        values_of(e, in[k]);
        at[k] = places(e, out, DIMS(in[k]), counts ? axis_only : NULL);
    }
    REQUIRE(at[0]);
    for (int64_t i = count_of(out) - 1; i >= 0; i--) {
        for (int k = 0; k < COUNT(in) && in[k]; k++)
            x[k] = in[k]->values[at[k][i]];
        y[i] = counts ? (float)at[0][i] : formula(mode, x, flips);
    }
    return out;
}

static struct object *reduction(struct execution *e, const struct object *op)
{
    struct object *in = PART(op, OPERATION_REDUCTION_XDESC),
                  *out = PART(op, OPERATION_REDUCTION_YDESC);
    bool adds = ONE(cudnnReduceTensorOp_t, PART(op, OPERATION_REDUCTION_DESC),
                    REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_ADD;
    const int64_t *at = places(e, in, DIMS(out), NULL);
    const float *x = values_of(e, in);
    float *y = new_values(e, out);

    for (int64_t i = count_of(out) - 1; i >= 0; i--)
        y[i] = adds ? 0 : -INFINITY;
    for (int64_t i = count_of(in) - 1; i >= 0; i--)
        y[at[i]] = adds ? y[at[i]] + x[i] : fmaxf(y[at[i]], x[i]);
    return out;
}

static struct object *reshape(struct execution *e, const struct object *op)
{
    struct object *in = PART(op, OPERATION_RESHAPE_XDESC), *out = PART(op, OPERATION_RESHAPE_YDESC);
    const int64_t *from = places_in_memory(e, in), *to = places_in_memory(e, out),
                  last = count_of(in) - 1;
    const float *x = values_of(e, in);
    float *y = new_values(e, out), *memory = NEW_ARRAY(&e->arena, float, from[last] + 1);

    REQUIRE(count_of(out) == count_of(in) && to[last] == from[last]);
    for (int64_t i = 0; i <= last; i++)
        memory[from[i]] = x[i];
    for (int64_t i = 0; i <= last; i++)
        y[i] = memory[to[i]];
    return out;
}

static struct object *product(struct execution *e, const struct object *op)
{
    struct object *a = PART(op, OPERATION_MATMUL_ADESC), *b = PART(op, OPERATION_MATMUL_BDESC);
    struct object *out = PART(op, OPERATION_MATMUL_CDESC);
    const float *as = values_of(e, a), *bs = values_of(e, b);
    int64_t m = DIMS(a)[2], depth = DIMS(a)[3], n = DIMS(b)[3], share = DIMS(a)[1] / DIMS(b)[1];
    float *y = new_values(e, out);

    REQUIRE(DIMS(b)[2] == depth && DIMS(out)[2] == m && DIMS(out)[3] == n &&
            DIMS(out)[1] == DIMS(a)[1]);
    tally("cudnn", 2 * (double)(count_of(out) * depth));
    for (int64_t row = count_of(out) / n - 1; row >= 0; row--)
        for (int64_t k = 0; k < depth; k++) {
            const float *b_row = bs + (row / m / share * depth + k) * n;

            for (int64_t j = 0; j < n; j++)
                y[row * n + j] += as[row * depth + k] * b_row[j];
        }
    return out;
}

static bool execute(void *payload)
{
    struct execution *e = payload;
    const struct attribute *operations = operations_of(e->plan);

    memory_open();
    memset(e->workspace, 0xff, (size_t)workspace_of(e->plan));
    for (int64_t i = 0; i < operations->count; i++) {
        const struct object *op = ((struct object **)operations->values)[i];

        settle(e, (op->kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR   ? pointwise
                   : op->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR ? reduction
                   : op->kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR   ? reshape
                                                                              : product)(e, op));
    }
    EACH (tensor, e->valued)
        tensor->values = NULL;
    arena_free(&e->arena);
    return true;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack)
{
    struct execution e = {.plan = executionPlan,
                          .count =
                              (int)need(variantPack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)->count,
                          .workspace = ONE(void *, variantPack, VARIANT_PACK_WORKSPACE)};

    REQUIRE(e.count <= MOST_TENSORS && is_device_memory(e.workspace, (size_t)workspace_of(e.plan)));
    for (int i = 0; i < e.count; i++) {
        e.ids[i] = ALL(int64_t, variantPack, VARIANT_PACK_UNIQUE_IDS)[i];
        e.data[i] = ALL(void *, variantPack, VARIANT_PACK_DATA_POINTERS)[i];
        if (!is_device_memory(e.data[i], 1))
            e.scalars[i] = *(const float *)e.data[i];
    }
    enqueue_kernel(handle->stream, execute, &e, sizeof e);
    return CUDNN_STATUS_SUCCESS;
}
