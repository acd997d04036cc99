/* adapter_record.c: each member, with its limit. */
#include "checkpoint/adapter_record.h"

#include "store/schema.h"

enum { MOST_ENTRIES = 1 << 20 };
static const int64_t MOST_ELEMENTS = (int64_t)1 << 36;

static const struct member layer_members[] = {
    {MEMBER("path", TEXT, offsetof(struct adapted_layer, path))},
    {MEMBER("a_from", TEXT, offsetof(struct adapted_layer, a_from))},
    {MEMBER("tied", BOOL, offsetof(struct adapted_layer, is_tied))},
    {MEMBER("experts", BOOL, offsetof(struct adapted_layer, has_experts)), .optional = true},
    {MEMBER("rank", COUNT, offsetof(struct adapted_layer, rank)), .most = MOST_LORA_RANK,
     .optional = true},
    {MEMBER("alpha", REAL, offsetof(struct adapted_layer, alpha)), .optional = true},
};
static const struct schema layer_schema = SCHEMA(struct adapted_layer, layer_members);

static const struct member whole_members[] = {
    {MEMBER("name", TEXT, offsetof(struct whole_parameter, name))},
    {MEMBER("trains", BOOL, offsetof(struct whole_parameter, trains))},
};
static const struct schema whole_schema = SCHEMA(struct whole_parameter, whole_members);

static const struct member adapter_members[] = {
    {MEMBER("rank", COUNT, offsetof(struct adapter, rank)), .most = MOST_LORA_RANK},
    {MEMBER("alpha", REAL, offsetof(struct adapter, alpha))},
    {MEMBER("dropout", REAL, offsetof(struct adapter, dropout))},
    {MEMBER("rank_stabilized", BOOL, offsetof(struct adapter, rank_stabilized))},
    {MEMBER("layers", LIST, offsetof(struct adapter, layers)), .most = MOST_ENTRIES,
     .items = &layer_schema},
    {MEMBER("whole", LIST, offsetof(struct adapter, whole)), .most = MOST_ENTRIES,
     .items = &whole_schema},
};
static const struct schema adapter_schema = SCHEMA(struct adapter, adapter_members);

static const struct member loaded_members[] = {
    {MEMBER("name", TEXT, offsetof(struct base_tensor, name))},
};
static const struct schema loaded_schema = SCHEMA(struct base_tensor, loaded_members);

/* Each also has a "shape", an array, for which a schema has no type. */
static const struct member drawn_members[] = {
    {MEMBER("name", TEXT, offsetof(struct drawn_tensor, name))},
    {MEMBER("seed", COUNT, offsetof(struct drawn_tensor, from.seed)), .most = INT64_MAX},
    {MEMBER("mean", REAL, offsetof(struct drawn_tensor, from.mean))},
    {MEMBER("deviation", REAL, offsetof(struct drawn_tensor, from.deviation))},
    {MEMBER("portable", BOOL, offsetof(struct drawn_tensor, from.is_portable)), .optional = true},
};
static const struct schema drawn_schema = SCHEMA(struct drawn_tensor, drawn_members);

static const struct member base_members[] = {
    {MEMBER("path", TEXT, offsetof(struct base_record, path))},
    {MEMBER("contents", CHECKSUM, offsetof(struct base_record, contents))},
    {MEMBER("loaded", LIST, offsetof(struct base_record, loaded)), .most = MOST_ENTRIES,
     .items = &loaded_schema},
    {MEMBER("drawn", LIST, offsetof(struct base_record, drawn)), .most = MOST_ENTRIES,
     .items = &drawn_schema},
};
static const struct schema base_schema = SCHEMA(struct base_record, base_members);

static json_t *drawn_json(const json_t *base, int index)
{
    return json_array_get(json_object_get(base, "drawn"), (size_t)index);
}

json_t *adapter_record_to_json(const struct adapter *adapter, const struct base_record *base)
{
    json_t *of_base = schema_write(&base_schema, base);

    EACH (tensor, base->drawn) {
        json_t *shape = json_array();

        for (int d = 0; d < tensor.box.ndims; d++)
            json_array_append_new(shape, json_integer(tensor.box.at[d].end));
        json_object_set_new(drawn_json(of_base, tensor_index), "shape", shape);
    }
    return json_pack("{s:o, s:o}", "lora", schema_write(&adapter_schema, adapter), "base", of_base);
}

static bool read_shape(const json_t *shape, struct box *box)
{
    int64_t count = 1;

    if (json_array_size(shape) < 1 || json_array_size(shape) > MAX_DIMS)
        return false;
    box->ndims = (int)json_array_size(shape);
    for (int d = 0; d < box->ndims; d++) {
        box->at[d].end = json_integer_value(json_array_get(shape, (size_t)d));
        if (box->at[d].end < 1 || !checked_mul(count, box->at[d].end, &count))
            return false;
    }
    return count <= MOST_ELEMENTS;
}

int adapter_record_from_json(struct arena *arena, const json_t *manifest, const char *path,
                             const struct adapter **adapter, struct base_record *base,
                             struct error *err)
{
    const json_t *lora = json_object_get(manifest, "lora");
    const json_t *of_base = json_object_get(manifest, "base");

    *adapter = NULL;
    if (!lora)
        return 0;

    struct adapter *read = NEW(arena, struct adapter);
    TRY(schema_read(arena, &adapter_schema, lora, path, read, err));
    TRY(schema_read(arena, &base_schema, of_base, path, base, err));
    if (read->rank < 1)
        return FAIL(err, IN_FILE(path), "the file is damaged: the adapter's rank is 0");
    for (int i = 0; i < base->drawn.count; i++)
        if (!read_shape(json_object_get(drawn_json(of_base, i), "shape"), &base->drawn.at[i].box))
            return FAIL(err, IN_FILE(path), "the file is damaged: %s has an impossible shape",
                        base->drawn.at[i].name);
    *adapter = read;
    return 0;
}
