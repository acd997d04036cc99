/* piece_index.c: an index to JSON, and back with checks. */
#include "checkpoint/piece_index.h"

#include "store/schema.h"

enum { MOST_TENSORS = 1 << 20, MOST_STRIPES = 50000 /* each has up to 19 of MOST_JSON_VALUES */ };

static const struct member tiling_value[] = {
    {MEMBER("a tensor's tiling", COUNT, offsetof(struct indexed_tensor, tiling)),
     .most = MOST_STRIPES},
};
static const struct schema tensor_schema = SCHEMA(struct indexed_tensor, tiling_value);

static const struct member index_members[] = {
    {MEMBER("tensor_tilings", MAP, offsetof(struct piece_index, tensors)), .most = MOST_TENSORS,
     .optional = true, .items = &tensor_schema},
};
static const struct schema index_schema = SCHEMA(struct piece_index, index_members);

static json_t *stripe_json(const struct stripe *stripe)
{
    const struct box *box = &stripe->first.box;
    json_t *origin = json_array(), *shape = json_array();

    for (int d = 0; d < box->ndims; d++) {
        json_array_append_new(origin, json_integer(box->at[d].begin));
        json_array_append_new(shape, json_integer(range_size(box->at[d])));
    }
    return json_pack("{s:o, s:o, s:i, s:I, s:I, s:I}", "origin", origin, "shape", shape, "along",
                     stripe->dim, "count", (json_int_t)stripe->count, "file",
                     (json_int_t)stripe->first.file, "step", (json_int_t)stripe->file_step);
}

json_t *piece_index_to_json(const struct piece_index *index)
{
    int64_t count = 0;

    EACH (tiling, index->tilings)
        count += tiling.stripes.count;
    if (count == 0 || count > MOST_STRIPES)
        return json_object();

    json_t *members = schema_write(&index_schema, index), *tilings = json_array();
    EACH (tiling, index->tilings) {
        json_t *stripes = json_array();

        EACH (stripe, tiling.stripes)
            json_array_append_new(stripes, stripe_json(&stripe));
        json_array_append_new(tilings, stripes);
    }
    json_object_set_new(members, "tilings", tilings);
    return members;
}

static bool is_extent(const json_t *number)
{
    return json_is_integer(number) &&
           range_holds((struct range){0, INT64_MAX / 2}, json_integer_value(number));
}

static bool read_stripe(json_t *json, struct stripe *stripe)
{
    struct box *box = &stripe->first.box;
    json_t *origin, *shape;
    json_int_t along, count, file, step;

    if (json_unpack(json, "{s:o, s:o, s:I, s:I, s:I, s:I}", "origin", &origin, "shape", &shape,
                    "along", &along, "count", &count, "file", &file, "step", &step) != 0 ||
        !json_is_array(shape) || json_array_size(shape) > MAX_DIMS ||
        json_array_size(origin) != json_array_size(shape) || along < 0 || along >= MAX_DIMS ||
        count < 0)
        return false;
    *stripe = (struct stripe){
        .first = {.file = file}, .dim = (int)along, .count = count, .file_step = step};
    for (size_t d = 0; d < json_array_size(shape); d++) {
        const json_t *begin = json_array_get(origin, d), *extent = json_array_get(shape, d);

        if (!is_extent(begin) || !is_extent(extent))
            return false;
        box->at[box->ndims++] = (struct range){
            json_integer_value(begin), json_integer_value(begin) + json_integer_value(extent)};
    }
    return true;
}

static bool read_tiling(struct arena *arena, const json_t *json, int files, struct tiling *tiling)
{
    for (size_t i = 0; i < json_array_size(json); i++) {
        struct stripe stripe;

        if (!read_stripe(json_array_get(json, i), &stripe))
            return false;
        PUSH(arena, tiling->stripes, stripe);
    }
    return tiling_settle(tiling, files);
}

int piece_index_from_json(struct arena *arena, const json_t *root, const char *path, int files,
                          int64_t bytes, struct piece_index *index, struct error *err)
{
    const json_t *tilings = json_object_get(root, "tilings");
    int64_t room = bytes / (int64_t)sizeof(float);

    TRY(schema_read(arena, &index_schema, root, path, index, err));
    for (size_t i = 0; i < json_array_size(tilings); i++) {
        struct tiling tiling = {0};

        if (!read_tiling(arena, json_array_get(tilings, i), files, &tiling))
            return FAIL(err, IN_FILE(path), "the file is damaged: tiling %zu is impossible", i);
        PUSH(arena, index->tilings, tiling);
    }
    EACH (tensor, index->tensors) {
        if (tensor.tiling >= index->tilings.count)
            return FAIL(err, IN_FILE(path), "the file is damaged: %s has no tiling", tensor.name);
        room -= box_count(&index->tilings.at[tensor.tiling].whole);
        if (room < 0)
            return FAIL(err, IN_FILE(path),
                        "the file is damaged: its tensors are larger than the files that it lists");
    }
    return 0;
}
