/* trial_ops.c: each op, its layer and its reference kernels. */
#include "support/trial_ops.h"

#include <math.h>

#include "backend/ref/element.h"
#include "ops/builder.h"

bool trial_ops_are_listed;

const char routed_model[] =
    "model = { layers = ("
    "{ name = \"embed\"; op = \"embedding\"; in = \"tokens\"; rows = 13; size = 6; init = 1; },"
    "{ name = \"full\"; op = \"router\"; gain = 0.7; init_gate = 0.5; },"
    "{ name = \"bare\"; op = \"router\"; in = \"embed\"; scale = false; tie_gate = \"full.gate\"; "
    "},"
    "{ name = \"pick\"; op = \"router\"; in = \"embed\"; picks = true; },"
    "{ name = \"table\"; op = \"embedding\"; rows = 6; size = 6; init = 1; },"
    "{ op = \"add\"; in = [\"full\", \"bare\", \"table\"]; },"
    "{ name = \"head\"; op = \"linear\"; size = 13; init = 0.2; },"
    "{ op = \"cross_entropy\"; in = [\"head\", \"targets\"]; }); };";

struct router_settings {
    double gain;
};

enum { X, SCALE, SHIFT, GATE, DY, DENERGY };
enum { Y, ENERGY, PICK };

#define ROUTER_INPUTS "*n,n,n,n,*n,*"

/* The inputs above > dshift, dx, dgate: a weight's gradient on either side of an input's. */
static const struct op op_router_grad = {
    .name = "router_grad", .signature = ROUTER_INPUTS ">n,*n,n", .splits = "*n"};
static const struct op op_router_scale_grad = {
    .name = "router_scale_grad", .signature = ROUTER_INPUTS ">n", .splits = "*n"};

static void differentiate(struct backward *b, struct value *denergy)
{
    struct value *const *in = b->node->in;
    struct node *node =
        BACKWARD_NODE(b, &op_router_grad, in[X], in[SCALE], in[SHIFT], in[GATE], b->dy[Y], denergy);

    backward_yield(b, node, SHIFT);
    backward_yield(b, node, X);
    backward_yield(b, node, GATE);
    GRADIENT(b, SCALE, &op_router_scale_grad, in[X], in[SCALE], in[SHIFT], in[GATE], b->dy[Y],
             denergy);
}

static void router_grad(struct backward *b)
{
    differentiate(b, b->dy[ENERGY]);
}

static void forgetful_grad(struct backward *b)
{
    differentiate(b, NULL);
}

static const struct op op_router = {
    .name = "router", .signature = "*n,n,n,n>*n,*,*", .splits = "*n", .grad = router_grad};
static const struct op op_forgetful = {
    .name = "forgetful", .signature = "*n,n,n,n>*n,*,*", .splits = "*n", .grad = forgetful_grad};

/* a, b > the sum of a * b over each row. */
static const struct op op_row_dot = {.name = "row_dot", .signature = "*n,*n>*", .splits = "*n"};
static void weigh_grad(struct backward *b);
/* x, weights > each row times its weight. */
static const struct op op_weigh = {
    .name = "weigh", .signature = "*n,*>*n", .splits = "*n", .grad = weigh_grad};

static void weigh_grad(struct backward *b)
{
    GRADIENT(b, 0, &op_weigh, b->dy[0], b->node->in[1]);
    GRADIENT(b, 1, &op_row_dot, b->dy[0], b->node->in[0]);
}

static const struct op op_prefix_sum = {
    .name = "prefix_sum", .signature = "0tn>0tn", .splits = "0n"};
static const struct op op_no_kernel = {
    .name = "no_kernel", .signature = "*>*", .splits = "*", .grad = grad_passes_through};

static int build_routed(struct layer_builder *b, const struct op *op, struct value **result)
{
    struct router_settings *s = NEW_SETTINGS(b, router);
    struct value *x = b->in[0], *scale = NULL, *shift, *gate;
    struct parameter_spec spec = {.shape = VECTOR(shape_width(&x->shape)), .deviation = 0.3};
    bool has_scale = true, picks = false;

    s->gain = 1;
    TRY(key_real(b, "gain", &s->gain));
    TRY(key_bool(b, "scale", &has_scale));
    TRY(key_bool(b, "picks", &picks));
    spec.role = "shift";
    TRY(add_parameter(b, spec, &shift));
    spec.role = "scale";
    spec.mean = 1;
    if (has_scale)
        TRY(add_parameter(b, spec, &scale));
    spec.role = "gate";
    spec.init_key = "init_gate";
    spec.tie_key = "tie_gate";
    TRY(add_parameter(b, spec, &gate));

    struct shape rows = shape_drop_last(x->shape);
    struct value *y = intermediate(b, APPLY(b, op, x->shape, x, scale, shift, gate), "y");
    struct value *energy = add_output(b, y, "energy", rows);
    struct value *pick = as_integers(add_output(b, y, "pick", rows), shape_width(&x->shape));
    *result = picks ? pick : APPLY(b, &op_weigh, x->shape, y, energy);
    return 0;
}

static int build_router(struct layer_builder *b, struct value **result)
{
    return build_routed(b, &op_router, result);
}

static int build_forgetful(struct layer_builder *b, struct value **result)
{
    return build_routed(b, &op_forgetful, result);
}

static int build_prefix_sum(struct layer_builder *b, struct value **result)
{
    *result = APPLY(b, &op_prefix_sum, b->in[0]->shape, b->in[0]);
    return 0;
}

static int build_no_kernel(struct layer_builder *b, struct value **result)
{
    *result = APPLY(b, &op_no_kernel, b->in[0]->shape, b->in[0]);
    return 0;
}

static const struct layer_kind kinds[] = {
    {.name = "router",
     .keys = "gain scale picks init_gate tie_gate",
     .parameters = "shift scale gate",
     .build = build_router},
    {.name = "forgetful", .parameters = "shift scale gate", .build = build_forgetful},
    {.name = "prefix_sum", .build = build_prefix_sum},
    {.name = "no_kernel", .build = build_no_kernel},
};

/* Kernels */

static struct workspace_size all_tanhs(const struct call *c)
{
    return (struct workspace_size){.bytes = tensor_count(&c->in[X]) * (int64_t)sizeof(double)};
}

static double scale_at(const struct call *c, int64_t column)
{
    return c->node->in[SCALE] ? get(&c->in[SCALE], column) : 1;
}

/* They are all worked out first, so that a workspace that lay over an operand would show. */
static const double *tanhs_of(const struct call *c)
{
    int64_t width = tensor_width(&c->in[X]);
    double *t = c->workspace;

    for (int64_t i = 0; i < tensor_count(&c->in[X]); i++)
        t[i] = tanh(SETTINGS(c->node, router)->gain *
                    (get(&c->in[X], i) * scale_at(c, i % width) + get(&c->in[SHIFT], i % width)));
    return t;
}

REF_KERNEL(router)
{
    const double *t = tanhs_of(c);
    int64_t width = tensor_width(&c->in[X]);

    for (int64_t row = 0; row < tensor_rows(&c->in[X]); row++) {
        int64_t best = row * width;
        double energy = 0;

        for (int64_t i = row * width; i < (row + 1) * width; i++) {
            set(&c->out[Y], i, t[i] * get(&c->in[GATE], i % width));
            energy += t[i] * t[i];
            best = get(&c->in[X], i) > get(&c->in[X], best) ? i : best;
        }
        set(&c->out[ENERGY], row, energy);
        set_id(&c->out[PICK], row, best % width);
    }
}

/* The gradient of x * scale + shift. */
static double inner_grad(const struct call *c, const double *t, int64_t i)
{
    int64_t width = tensor_width(&c->in[X]);
    double dt = get(&c->in[DY], i) * get(&c->in[GATE], i % width) +
                get(&c->in[DENERGY], i / width) * 2 * t[i];

    return dt * (1 - t[i] * t[i]) * SETTINGS(c->node, router)->gain;
}

REF_KERNEL(router_grads)
{
    const double *t = tanhs_of(c);
    int64_t width = tensor_width(&c->in[X]);

    for (int64_t n = 0; n < width; n++) {
        double dshift = 0, dgate = 0;

        for (int64_t i = n; i < tensor_count(&c->in[X]); i += width) {
            set(&c->out[1], i, inner_grad(c, t, i) * scale_at(c, n));
            dshift += inner_grad(c, t, i);
            dgate += get(&c->in[DY], i) * t[i];
        }
        set(&c->out[0], n, dshift);
        set(&c->out[2], n, dgate);
    }
}

/* It overwrites, as its op does not say that it accumulates. */
REF_KERNEL(router_scale_grad)
{
    const double *t = tanhs_of(c);

    EACH_ELEMENT (n) {
        double sum = 0;

        for (int64_t i = n; i < tensor_count(&c->in[X]); i += tensor_count(&c->out[0]))
            sum += inner_grad(c, t, i) * get(&c->in[X], i);
        set(&c->out[0], n, sum);
    }
}

REF_KERNEL(weigh)
{
    EACH_ELEMENT (i)
        put(c, i, get(&c->in[0], i) * get(&c->in[1], i / tensor_width(&c->in[0])));
}

REF_KERNEL(row_dot)
{
    int64_t width = tensor_width(&c->in[0]);

    EACH_ELEMENT (row) {
        double sum = 0;

        for (int64_t i = row * width; i < (row + 1) * width; i++)
            sum += get(&c->in[0], i) * get(&c->in[1], i);
        put(c, row, sum);
    }
}

static const struct kernel kernels[] = {
    {.op = &op_router, .run = router, .workspace = all_tanhs},
    {.op = &op_router_grad, .run = router_grads, .workspace = all_tanhs},
    {.op = &op_router_scale_grad, .run = router_scale_grad, .workspace = all_tanhs},
    {.op = &op_weigh, .run = weigh},
    {.op = &op_row_dot, .run = row_dot},
    {0},
};

/* The lists */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
const struct layer_kind *__real_layer_kind_at(int index), *__wrap_layer_kind_at(int index);
struct kernel __real_reference_kernel(const struct op *op);
struct kernel __wrap_reference_kernel(const struct op *op);

const struct layer_kind *__wrap_layer_kind_at(int index)
{
    int added = trial_ops_are_listed ? COUNT(kinds) : 0;

    return index < added ? &kinds[index] : __real_layer_kind_at(index - added);
}

struct kernel __wrap_reference_kernel(const struct op *op)
{
    struct kernel kernel = kernel_find((const struct kernel *const[]){kernels, NULL}, op);

    return kernel.run ? kernel : __real_reference_kernel(op);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
