/* builder.c: reads a layer's keys, checks its inputs, and adds its parameters and nodes. */
#include "ops/builder.h"

static const int64_t LARGEST_SIZE = INT32_MAX;

bool has_key(const struct layer_builder *b, const char *name)
{
    return setting_find(b->keys, name) != NULL;
}

int need_key(const struct layer_builder *b, const char *name)
{
    return has_key(b, name) ? 0 : REFUSE(b, "%s needs the key %s", b->layer->op_name, name);
}

static int out_of_range(const struct layer_builder *b, const char *name, double value,
                        const char *range)
{
    return FAIL(b->err, setting_find(b->keys, name)->loc, "%s: %s is %.15g; it must be %s",
                b->layer->path, name, value, range);
}

int key_size(const struct layer_builder *b, const char *name, int64_t *value)
{
    if (!has_key(b, name))
        return *value ? 0 : need_key(b, name);
    TRY(expr_int(b->scope, setting_find(b->keys, name), value, b->err));
    if (*value < 1 || *value > LARGEST_SIZE)
        return out_of_range(b, name, (double)*value, "from 1 to 2147483647");
    return 0;
}

int key_count(const struct layer_builder *b, const char *name, int64_t *value)
{
    if (has_key(b, name))
        TRY(expr_int(b->scope, setting_find(b->keys, name), value, b->err));
    if (*value < 0 || *value > LARGEST_SIZE)
        return out_of_range(b, name, (double)*value, "from 0 to 2147483647");
    return 0;
}

int key_real(const struct layer_builder *b, const char *name, double *value)
{
    if (has_key(b, name))
        TRY(expr_real(b->scope, setting_find(b->keys, name), value, b->err));
    if (*value == 0) /* settings are compared as bytes, and -0 has others */
        *value = 0;
    return 0;
}

int key_positive(const struct layer_builder *b, const char *name, double *value)
{
    TRY(key_real(b, name, value));
    return *value > 0 || !has_key(b, name) ? 0 : out_of_range(b, name, *value, "above 0");
}

int key_not_negative(const struct layer_builder *b, const char *name, double *value)
{
    TRY(key_real(b, name, value));
    return *value >= 0 ? 0 : out_of_range(b, name, *value, "at least 0");
}

int key_probability(const struct layer_builder *b, const char *name, double *value)
{
    TRY(key_real(b, name, value));
    return *value >= 0 && *value < 1 ? 0 : out_of_range(b, name, *value, "at least 0 and below 1");
}

int key_bool(const struct layer_builder *b, const char *name, bool *value)
{
    return has_key(b, name) ? expr_bool(b->scope, setting_find(b->keys, name), value, b->err) : 0;
}

int key_list(const struct layer_builder *b, const char *name, int most, int64_t *items, int *count)
{
    TRY(need_key(b, name));

    setting_list given = setting_items(b->graph->arena, setting_find(b->keys, name));
    if (given.count > most)
        return REFUSE(b, "%s has %d entries; a value has at most %d dimensions, with any samples",
                      name, given.count, MAX_DIMS);
    for (*count = 0; *count < given.count; ++*count)
        TRY(expr_int(b->scope, given.at[*count], &items[*count], b->err));
    return 0;
}

int key_axis(const struct layer_builder *b, const struct value *x, int *axis)
{
    int ndims = x->shape.ndims;
    int64_t given = -1;

    if (has_key(b, "axis"))
        TRY(expr_int(b->scope, setting_find(b->keys, "axis"), &given, b->err));
    if (given < -ndims || given >= ndims)
        return REFUSE(b, "axis is %" PRId64 ", but %s is %s; count from 0, or back from -1", given,
                      x->name, shape_format(&x->shape).text);
    *axis = (int)(given < 0 ? given + ndims : given);
    if (x->shape.kind[*axis] == EXTENT_SAMPLES)
        return REFUSE(b, "axis %" PRId64 " of %s, which is %s, is the samples; %s cannot mix them",
                      given, x->name, shape_format(&x->shape).text, b->layer->op_name);
    return 0;
}

int need_reals(const struct layer_builder *b, int input)
{
    if (b->in[input]->dtype == DTYPE_I32)
        return REFUSE(b,
                      "%s holds integers, which only embedding and cross_entropy read; for %s, "
                      "store it as floats",
                      b->in[input]->name, b->layer->op_name);
    return 0;
}

static int wrong_shape(const struct layer_builder *b, int input, const char *wanted)
{
    return REFUSE(b, "%s has shape %s; %s needs %s", b->in[input]->name,
                  shape_format(&b->in[input]->shape).text, b->layer->op_name, wanted);
}

/* Anything but a sum of a loss would depend on how the batch is cut into micro-batches. */
int need_tensor(const struct layer_builder *b, int input)
{
    if (b->in[input]->shape.ndims == 0)
        return REFUSE(b, "%s is a loss, which may feed only scale and add", b->in[input]->name);
    return need_reals(b, input);
}

int need_samples(const struct layer_builder *b, int input)
{
    TRY(need_tensor(b, input));
    return shape_has_samples(&b->in[input]->shape) ? 0 : wrong_shape(b, input, "[samples, ...]");
}

int need_features(const struct layer_builder *b, int input)
{
    TRY(need_tensor(b, input));
    return b->in[input]->shape.ndims >= 2 ? 0 : wrong_shape(b, input, "[samples, ..., features]");
}

int need_sequence(const struct layer_builder *b, int input)
{
    TRY(need_samples(b, input));
    if (b->in[input]->shape.ndims != 3)
        return wrong_shape(b, input, "[samples, positions, features]");
    return 0;
}

int need_width_divided(const struct layer_builder *b, int input, const char *key, int64_t size)
{
    int64_t width = shape_width(&b->in[input]->shape);

    if (width % size != 0)
        return REFUSE(b, "%s is %" PRId64 " wide, which %s = %" PRId64 " does not divide",
                      b->in[input]->name, width, key, size);
    return 0;
}

int need_integers(const struct layer_builder *b, int input, int64_t limit)
{
    struct data_input *data = b->in[input]->input;

    if (b->in[input]->dtype != DTYPE_I32)
        return REFUSE(b, "%s holds reals; %s needs an integer input of the data, such as %s",
                      b->in[input]->name, b->layer->op_name, input ? "targets" : "tokens");
    if (!data && b->in[input]->limit > limit)
        return REFUSE(b, "%s holds integers up to %" PRId64 "; %s takes them up to %" PRId64,
                      b->in[input]->name, b->in[input]->limit - 1, b->layer->op_name, limit - 1);
    if (!data)
        return 0;
    if (!data->limit || limit < data->limit) {
        data->limit = limit;
        data->limited_by = b->layer;
    }
    return 0;
}

static struct value *hold(struct layer_builder *b, const char *role, struct parameter *parameter)
{
    assert(!layer_find_parameter(b->layer, role));
    PUSH(b->graph->arena, b->layer->parameters,
         (struct layer_parameter){.role = role, .parameter = parameter});
    return parameter->master;
}

/* The lender's, if that fits; or else a new one. */
static struct value *add_own_or_lent(struct layer_builder *b, struct parameter_spec spec)
{
    struct graph *graph = b->graph;
    struct parameter *parameter = b->lender ? layer_find_parameter(b->lender, spec.role) : NULL;

    if (parameter && shape_equal(&parameter->master->shape, &spec.shape))
        return hold(b, spec.role, parameter);
    parameter = NEW(graph->arena, struct parameter);
    parameter->name = arena_printf(graph->arena, "%s.%s", b->layer->path, spec.role);
    parameter->owner = b->layer;
    parameter->init_mean = spec.mean;
    parameter->init_deviation = spec.deviation;
    parameter->master = graph_value(graph, parameter->name, spec.shape, DTYPE_F32);
    parameter->master->parameter = parameter;
    parameter->master->lifetime = LIVES_RUN;
    graph_add_parameter(graph, parameter);
    return hold(b, spec.role, parameter);
}

static int add_tied(struct layer_builder *b, struct parameter_spec spec, struct value **master)
{
    const char *name;

    TRY(setting_text(setting_find(b->keys, spec.tie_key), &name, b->err));
    if (spec.init_key && has_key(b, spec.init_key))
        return REFUSE(b, "%s has no effect on a %s tied to %s; remove it", spec.init_key, spec.role,
                      name);

    struct parameter *tied = graph_find_parameter(b->graph, name);
    if (!tied || tied->owner == b->layer) {
        name_list earlier = {0};

        EACH (parameter, b->graph->parameters)
            if (parameter->owner != b->layer) {
                PUSH(b->graph->arena, earlier, parameter->name);
                PUSH(b->graph->arena, earlier, parameter->owner->path);
            }
        return REFUSE(b, "%s names %s, which is no earlier parameter or layer; %s", spec.tie_key,
                      name, suggest(b->graph->arena, name, earlier));
    }
    if (!shape_equal(&tied->master->shape, &spec.shape))
        return REFUSE(b, "the %s is %s, and cannot be tied to %s, which is %s", spec.role,
                      shape_format(&spec.shape).text, name,
                      shape_format(&tied->master->shape).text);
    *master = hold(b, spec.role, tied);
    return 0;
}

int add_parameter(struct layer_builder *b, struct parameter_spec spec, struct value **master)
{
    if (spec.init_key)
        TRY(key_not_negative(b, spec.init_key, &spec.deviation));
    if (spec.tie_key && has_key(b, spec.tie_key) && !b->lender)
        return add_tied(b, spec, master);
    *master = add_own_or_lent(b, spec);
    return 0;
}

int add_weight(struct layer_builder *b, struct shape shape, double mean, double default_init,
               struct value **weight)
{
    struct parameter_spec spec = {
        .role = "weight",
        .shape = shape,
        .mean = mean,
        .deviation = default_init,
        .init_key = "init",
        .tie_key = "tie",
    };

    return add_parameter(b, spec, weight);
}

struct value *add_bias(struct layer_builder *b, int64_t size)
{
    return add_own_or_lent(b, (struct parameter_spec){.role = "bias", .shape = VECTOR(size)});
}

void *new_settings(struct layer_builder *b, size_t bytes)
{
    void *data = arena_alloc(b->graph->arena, 1, bytes);

    b->settings = (struct op_settings){.data = data, .bytes = (int64_t)bytes};
    return data;
}

struct value *apply_op(struct layer_builder *b, const struct op *op, struct shape shape,
                       struct value *const in[MAX_INPUTS])
{
    struct node node = {
        .op = op, .layer = b->layer, .settings = b->settings, .phase = PHASE_FORWARD};
    struct value *out = graph_value(b->graph, b->layer->path, shape, DTYPE_F32);

    memcpy(node.in, in, sizeof node.in);
    out->is_statistic = shape.ndims == 0;
    return node_produce(graph_append(b->graph, node), out);
}

struct value *add_output(struct layer_builder *b, const struct value *first, const char *suffix,
                         struct shape shape)
{
    struct value *out = graph_value(b->graph, "", shape, DTYPE_F32);

    out->is_statistic = shape.ndims == 0;
    return node_produce(first->producer, intermediate(b, out, suffix));
}

struct value *as_integers(struct value *value, int64_t limit)
{
    value->dtype = DTYPE_I32;
    value->limit = limit;
    return value;
}

struct value *intermediate(struct layer_builder *b, struct value *value, const char *suffix)
{
    value->name = arena_printf(b->graph->arena, "%s:%s", b->layer->path, suffix);
    return value;
}

struct value *statistic(struct layer_builder *b, struct value *value, const char *suffix)
{
    value->is_statistic = true;
    return intermediate(b, value, suffix);
}
