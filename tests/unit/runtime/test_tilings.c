/* test_tilings.c: a manifest's index finds every rank's pieces, and stays small. */
#include "checkpoint/checkpoint_open.h"
#include "save/contents.h"
#include "unit/unit.h"

/* As if every rank had written a file. It has been through JSON. */
static struct piece_index index_of(struct fixture *f, const struct plan *plan)
{
    struct contents contents = {0};
    struct piece_index read = {0};
    int ranks = plan->layout.ranks, *files = NEW_ARRAY(&f->arena, int, ranks);

    for (int rank = 0; rank < ranks; rank++)
        files[rank] = rank;
    EACH (kept, plan->graph->persistent)
        PUSH(&f->arena, contents.tensors,
             (struct saved_tensor){
                 .name = kept.value->name,
                 .value = kept.value,
                 .sum = {.whole = shape_bind(&kept.value->shape, (struct binding){0})}});

    struct piece_index index = contents_index(&f->arena, &contents, plan, files);
    json_t *json = piece_index_to_json(&index);
    int status = piece_index_from_json(&f->arena, json, "index", ranks, INT64_MAX, &read, &f->err);
    json_decref(json);
    if (status != 0)
        FAIL_TEST("%s", f->err.message);
    return read;
}

static void assert_found_alone(const struct tiling *tiling, struct tile expected)
{
    int found = 0;

    EACH (stripe, tiling->stripes) {
        struct range places = stripe_places(&stripe, &expected.box);

        for (int64_t place = places.begin; place < places.end; place++, found++) {
            struct tile tile = stripe_tile(&stripe, place);

            assert_true(box_equal(&tile.box, &expected.box));
            assert_int_equal(tile.file, expected.file);
        }
    }
    assert_int_equal(found, box_count(&expected.box) > 0);
}

/* Checks the index against each rank's pieces, and gives the count of its stripes. */
static int check_index(struct fixture *f, const char *model, const char *settings, int ranks)
{
    const struct plan *plan = MUST(fixture_plan(f, model, settings, ranks));
    struct piece_index index = index_of(f, plan);
    int stripes = 0;

    assert_int_equal(index.tensors.count, plan->graph->persistent.count);
    for (int rank = 0; rank < ranks; rank++) {
        struct rank_coords coords = layout_coords(&plan->layout, rank);

        EACH (kept, plan->graph->persistent)
            if (plan_holds(plan, coords, kept.value))
                assert_found_alone(&index.tilings.at[index.tensors.at[kept_index].tiling],
                                   (struct tile){plan_owned_piece(plan, coords, kept.value), rank});
    }
    EACH (tiling, index.tilings)
        stripes += tiling.stripes.count;
    return stripes;
}

TEST(index_finds_uneven_overlapping_and_shuffled_pieces)
{
    check_index(f, small_llama, "parallel.mp=3 parallel.dp=5 parallel.pp=2 parallel.zero=3", 30);
    check_index(f, small_gpt2, "parallel.mp=2 parallel.dp=6 parallel.zero=1 parallel.zero_group=3",
                12);
    check_index(f, small_moe, "parallel.ep=2 parallel.dp=3 parallel.zero=2", 6);
    check_index(f, small_llama,
                "parallel.zero=3 parallel.meshes=({dp=4;mp=2;ranks=[7,0,5,3,1,6,2,4];})", 8);
}

TEST(index_grows_with_neither_replicas_nor_depth)
{
    static const char wide[] =
        "model = { use = \"llama\"; vars = { vocab = 1024; width = 1024; depth = 1; heads = 4;"
        "  kv_heads = 4; ffn = 2048; }; }; data = { train = \"tokens.u16\"; seq_len = 7; };"
        "train = { batch = 256; micro_batches = 1; }; parallel = { mp = 2; zero = 3; };";
    int few = check_index(f, wide, "parallel.dp=4", 8);

    assert_int_equal(check_index(f, wide, "parallel.dp=256", 512), few);
    assert_int_equal(check_index(f, wide, "parallel.dp=4 model.vars.depth=5", 8), few);
}

/* A manifest of one file, whose index has `claimed` for the tensor that lies there as `saved`. */
static int read_indexed(struct fixture *f, const struct tensor_to_save *saved, const char *name,
                        struct box claimed, float *data)
{
    struct manifest m = {.folder = f->folder};
    struct listed_file file = {.name = checkpoint_file_name(&f->arena, 0)};
    struct pieces pieces;
    tile_list tiles = {0};

    TRY(safetensors_write(path_join(&f->arena, f->folder, file.name), saved, 1, &file.digest,
                          &f->err));
    PUSH(&f->arena, m.files, file);
    PUSH(&f->arena, tiles, (struct tile){.box = claimed});
    PUSH(&f->arena, m.index.tilings, tiling_of(&f->arena, tiles));
    PUSH(&f->arena, m.index.tensors, (struct indexed_tensor){.name = name});
    TRY(checkpoint_open(&f->arena, comm_alone(&f->arena), &m, OWN_RUN, &pieces, &f->err));
    return pieces_read(&pieces, name, &claimed, data, &f->err);
}

TEST(index_that_its_file_belies_is_refused)
{
    const float one = 1;
    const struct box scalar = {0}, vector = {.ndims = 1, .at = {{0, 1}}};
    const struct tensor_to_save saved = {.name = "w", .box = scalar, .array = scalar, .data = &one};
    float read = 0;

    assert_int_equal(read_indexed(f, &saved, "w", scalar, &read), 0);
    assert_near(read, 1, 0);
    assert_refused(f, read_indexed(f, &saved, "v", scalar, &read), "rank-00000|damaged|piece of v");
    assert_refused(f, read_indexed(f, &saved, "w", vector, &read), "rank-00000|damaged|piece of w");
}

SUITE(tilings, CASE(index_finds_uneven_overlapping_and_shuffled_pieces),
      CASE(index_grows_with_neither_replicas_nor_depth),
      CASE(index_that_its_file_belies_is_refused));
