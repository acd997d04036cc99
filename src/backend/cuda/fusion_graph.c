/* fusion_graph.c: every object of cuDNN's is made, given attributes and finalised in one call. */
#include "backend/cuda/fusion_graph.h"

#include <string.h>

#include "os/library.h"

/* clang-format off */
#define FUNCTIONS(X) \
    X(cudnnGetVersion) X(cudnnGetErrorString) X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream) \
    X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute) \
    X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute) \
    X(cudnnGetLastErrorString)
/* clang-format on */

static struct {
    FUNCTIONS(FUNCTION_MEMBER)
} functions;

int cudnn_load(struct error *err)
{
    const struct symbol symbols[] = {FUNCTIONS(FUNCTION_SYMBOL)};

    TRY(library_load("libcudnn.so." STRING_OF(CUDNN_MAJOR), CUDA_LIBRARY_DIR, symbols,
                     COUNT(symbols), err));
    if (functions.cudnnGetVersion() < 91501) /* earlier ones have faults in the backward pass */
        return FAIL(err, NOWHERE, "it is older than 9.15.1");
    return 0;
}

size_t cudnn_version(void)
{
    return functions.cudnnGetVersion();
}

int cudnn_open(cudaStream_t stream, cudnnHandle_t *handle, struct error *err)
{
    TRY(cudnn_load(err));

    cudnnStatus_t status = functions.cudnnCreate(handle);
    if (status == CUDNN_STATUS_SUCCESS)
        status = functions.cudnnSetStream(*handle, stream);
    if (status != CUDNN_STATUS_SUCCESS)
        return FAIL(err, NOWHERE, "it does not start: %s", functions.cudnnGetErrorString(status));
    return 0;
}

void cudnn_close(cudnnHandle_t handle)
{
    functions.cudnnDestroy(handle);
}

struct attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count; /* 0 leaves it out */
    const void *values;
};

#define ARRAY(name, type, count, values) \
    ((struct attribute){CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values})
#define ONE(name, type, pointer) ARRAY(name, type, 1, pointer)
#define PART(name, made) ARRAY(name, BACKEND_DESCRIPTOR, (made) != NULL, &(made))
#define MAKE(g, kind, ...)                                                              \
    make(g, CUDNN_BACKEND_##kind##_DESCRIPTOR, (const struct attribute[]){__VA_ARGS__}, \
         COUNT(((const struct attribute[]){__VA_ARGS__})))

static cudnnStatus_t build(cudnnBackendDescriptorType_t kind, const struct attribute *attributes,
                           int count, descriptor *made)
{
    cudnnStatus_t status = functions.cudnnBackendCreateDescriptor(kind, made);

    for (const struct attribute *a = attributes; a < attributes + count; a++)
        if (status == CUDNN_STATUS_SUCCESS && a->count > 0)
            status =
                functions.cudnnBackendSetAttribute(*made, a->name, a->type, a->count, a->values);
    /* One without attributes is for the library to fill. */
    return status == CUDNN_STATUS_SUCCESS && count ? functions.cudnnBackendFinalize(*made) : status;
}

static descriptor make(struct fusion_graph *g, cudnnBackendDescriptorType_t kind,
                       const struct attribute *attributes, int count)
{
    descriptor made = NULL;

    g->failed = g->failed || build(kind, attributes, count, &made) != CUDNN_STATUS_SUCCESS;
    if (made)
        PUSH(g->arena, g->owned, made);
    return made;
}

/* Gives how many values there were. */
static int64_t ask(struct fusion_graph *g, descriptor of, struct attribute a)
{
    int64_t count = 0;

    g->failed =
        g->failed || functions.cudnnBackendGetAttribute(of, a.name, a.type, a.count, &count,
                                                        (void *)a.values) != CUDNN_STATUS_SUCCESS;
    return g->failed ? 0 : MIN(count, a.count);
}

descriptor cudnn_target(struct fusion_graph *g, cudnnHandle_t handle, const char *json)
{
    return MAKE(g, DEVICEPROP,
                handle ? ONE(DEVICEPROP_HANDLE, HANDLE, &handle)
                       : ARRAY(DEVICEPROP_JSON_REPRESENTATION, CHAR, (int64_t)strlen(json), json));
}

struct term term_make(struct fusion_graph *g, struct term t)
{
    enum { FIRST_VIRTUAL_ID = 100 };
    const int64_t alignment = 16, id = t.id ? t.id : FIRST_VIRTUAL_ID + g->owned.count;
    const bool is_virtual = t.id == 0;

    t.made = MAKE(g, TENSOR, ONE(TENSOR_DATA_TYPE, DATA_TYPE, &t.type),
                  ARRAY(TENSOR_DIMENSIONS, INT64, RANK, t.dims),
                  ARRAY(TENSOR_STRIDES, INT64, RANK, t.strides), ONE(TENSOR_UNIQUE_ID, INT64, &id),
                  ONE(TENSOR_BYTE_ALIGNMENT, INT64, &alignment),
                  ONE(TENSOR_IS_VIRTUAL, BOOLEAN, &is_virtual),
                  ONE(TENSOR_IS_BY_VALUE, BOOLEAN, &t.by_value));
    if (!is_virtual)
        PUSH(g->arena, g->ids, t.id);
    return t;
}

struct term term_virtual(cudnnDataType_t type, const int64_t dims[RANK])
{
    return (struct term){.type = type,
                         .id = 0,
                         .dims = {dims[0], dims[1], dims[2], dims[3]},
                         .strides = {dims[1] * dims[2] * dims[3], dims[2] * dims[3], dims[3], 1}};
}

struct term term_transposed(struct term t)
{
    return (struct term){.type = t.type,
                         .id = t.id,
                         .dims = {t.dims[0], t.dims[1], t.dims[3], t.dims[2]},
                         .strides = {t.strides[0], t.strides[1], t.strides[3], t.strides[2]}};
}

static const cudnnDataType_t COMPUTE_TYPE = CUDNN_DATA_FLOAT;

static struct term add_operation(struct fusion_graph *g, descriptor operation, struct term out)
{
    PUSH(g->arena, g->operations, operation);
    return out;
}

struct term cudnn_product(struct fusion_graph *g, struct term a, struct term b, struct term out)
{
    descriptor how = MAKE(g, MATMUL, ONE(MATMUL_COMP_TYPE, DATA_TYPE, &COMPUTE_TYPE));

    out = term_make(g, out);
    return add_operation(g,
                         MAKE(g, OPERATION_MATMUL, PART(OPERATION_MATMUL_DESC, how),
                              PART(OPERATION_MATMUL_ADESC, a.made),
                              PART(OPERATION_MATMUL_BDESC, b.made),
                              PART(OPERATION_MATMUL_CDESC, out.made)),
                         out);
}

struct term cudnn_reduce(struct fusion_graph *g, cudnnReduceTensorOp_t kind, struct term x,
                         struct term out)
{
    descriptor how = MAKE(g, REDUCTION, ONE(REDUCTION_COMP_TYPE, DATA_TYPE, &COMPUTE_TYPE),
                          ONE(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, &kind));

    out = term_make(g, out);
    return add_operation(g,
                         MAKE(g, OPERATION_REDUCTION, PART(OPERATION_REDUCTION_DESC, how),
                              PART(OPERATION_REDUCTION_XDESC, x.made),
                              PART(OPERATION_REDUCTION_YDESC, out.made)),
                         out);
}

struct term cudnn_reshape(struct fusion_graph *g, struct term x, struct term out)
{
    out = term_make(g, out);
    return add_operation(g,
                         MAKE(g, OPERATION_RESHAPE, PART(OPERATION_RESHAPE_XDESC, x.made),
                              PART(OPERATION_RESHAPE_YDESC, out.made)),
                         out);
}

struct term cudnn_pointwise(struct fusion_graph *g, cudnnPointwiseMode_t mode,
                            const struct term in[3], int64_t axis, struct term out)
{
    bool is_exact = out.type == CUDNN_DATA_INT32 || out.type == CUDNN_DATA_BOOLEAN;
    descriptor how = MAKE(g, POINTWISE, ONE(POINTWISE_MODE, POINTWISE_MODE, &mode),
                          ONE(POINTWISE_MATH_PREC, DATA_TYPE, is_exact ? &out.type : &COMPUTE_TYPE),
                          ARRAY(POINTWISE_AXIS, INT64, mode == CUDNN_POINTWISE_GEN_INDEX, &axis));

    out = term_make(g, out);
    return add_operation(g,
                         MAKE(g, OPERATION_POINTWISE, PART(OPERATION_POINTWISE_PW_DESCRIPTOR, how),
                              PART(OPERATION_POINTWISE_XDESC, in[0].made),
                              PART(OPERATION_POINTWISE_BDESC, in[1].made),
                              PART(OPERATION_POINTWISE_TDESC, in[2].made),
                              PART(OPERATION_POINTWISE_YDESC, out.made)),
                         out);
}

static bool is_repeatable(struct fusion_graph *g, descriptor configuration)
{
    descriptor engine = make(g, CUDNN_BACKEND_ENGINE_DESCRIPTOR, NULL, 0);
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];

    ask(g, configuration, PART(ENGINECFG_ENGINE, engine));
    for (int64_t i =
             ask(g, engine, ARRAY(ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, COUNT(notes), notes));
         i > 0; i--)
        if (notes[i - 1] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
            return false;
    return true;
}

static descriptor operation_graph(struct fusion_graph *g)
{
    return MAKE(
        g, OPERATIONGRAPH,
        ARRAY(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, g->operations.count, g->operations.at));
}

static void size_workspace(struct fusion_graph *g)
{
    if (g->engines.at &&
        !ask(g, g->engines.at[0], ONE(ENGINECFG_WORKSPACE_SIZE, INT64, &g->workspace_bytes)))
        g->engines.count = 0;
}

void cudnn_choose(struct fusion_graph *g, descriptor target, bool deterministic)
{
    const cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
    descriptor configurations[16];
    descriptor graph = operation_graph(g);
    descriptor heuristic =
        MAKE(g, ENGINEHEUR, PART(ENGINEHEUR_OPERATION_GRAPH, graph),
             ONE(ENGINEHEUR_MODE, HEUR_MODE, &mode), PART(ENGINEHEUR_DEVICEPROP, target));

    for (int i = 0; i < COUNT(configurations); i++)
        configurations[i] = make(g, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, NULL, 0);

    int64_t count =
        ask(g, heuristic,
            ARRAY(ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, COUNT(configurations), configurations));
    for (int i = 0; i < count; i++)
        if (!deterministic || is_repeatable(g, configurations[i]))
            PUSH(g->arena, g->engines, configurations[i]);
    size_workspace(g);
}

void cudnn_insist(struct fusion_graph *g, descriptor target, const struct engine *engine)
{
    descriptor graph = operation_graph(g), knobs[COUNT(engine->knobs)];
    descriptor chosen =
        MAKE(g, ENGINE, PART(ENGINE_OPERATION_GRAPH, graph),
             ONE(ENGINE_GLOBAL_INDEX, INT64, &engine->index), PART(ENGINE_DEVICEPROP, target));

    for (int i = 0; i < engine->knob_count; i++)
        knobs[i] =
            MAKE(g, KNOB_CHOICE, ONE(KNOB_CHOICE_KNOB_TYPE, KNOB_TYPE, &engine->knobs[i].type),
                 ONE(KNOB_CHOICE_KNOB_VALUE, INT64, &engine->knobs[i].value));

    descriptor configuration =
        MAKE(g, ENGINECFG, PART(ENGINECFG_ENGINE, chosen),
             ARRAY(ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR, engine->knob_count, knobs));
    PUSH(g->arena, g->engines, configuration);
    size_workspace(g);
}

void cudnn_compile(struct fusion_graph *g, descriptor target)
{
    EACH (engine, g->engines) {
        g->failed = false;

        descriptor plan = MAKE(g, EXECUTION_PLAN, PART(EXECUTION_PLAN_ENGINE_CONFIG, engine),
                               PART(EXECUTION_PLAN_DEVICEPROP, target));
        if (ask(g, plan, ONE(EXECUTION_PLAN_WORKSPACE_SIZE, INT64, &g->workspace_bytes))) {
            g->plan = plan;
            return;
        }
    }
    functions.cudnnGetLastErrorString(g->failure, sizeof g->failure);
    g->engines.count = 0;
}

const char *cudnn_run(const struct fusion_graph *g, cudnnHandle_t handle, void *const *data,
                      void *workspace)
{
    enum { MOST_TENSORS = 16 };
    void *pointers[MOST_TENSORS];
    const struct attribute attributes[] = {
        ARRAY(VARIANT_PACK_UNIQUE_IDS, INT64, g->ids.count, g->ids.at),
        ARRAY(VARIANT_PACK_DATA_POINTERS, VOID_PTR, g->ids.count, pointers),
        ONE(VARIANT_PACK_WORKSPACE, VOID_PTR, &workspace),
    };
    descriptor pack = NULL;

    assert(g->ids.count <= MOST_TENSORS);
    EACH (id, g->ids)
        pointers[id_index] = data[id];

    cudnnStatus_t status =
        build(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, attributes, COUNT(attributes), &pack);
    if (status == CUDNN_STATUS_SUCCESS)
        status = functions.cudnnBackendExecute(handle, g->plan, pack);
    if (pack)
        functions.cudnnBackendDestroyDescriptor(pack);
    return status == CUDNN_STATUS_SUCCESS ? NULL : functions.cudnnGetErrorString(status);
}

void cudnn_release(struct fusion_graph *g)
{
    while (g->owned.count > 0)
        functions.cudnnBackendDestroyDescriptor(g->owned.at[--g->owned.count]);
    g->plan = NULL;
    g->engines.count = 0;
}
