/* test_manifest.c: what a manifest keeps, and the limits on what it may claim. */
#include <stdlib.h>
#include <xxhash.h>

#include "checkpoint/manifest.h"
#include "job/identity.h"
#include "os/file.h"
#include "text/json_text.h"
#include "unit/unit.h"

static const char latin[] = "caf\xe9 \\xe9 \xc3\xa9 \xed\xa0\x80 \xc3";

static void write_small(struct fixture *f)
{
    struct manifest m = {.progress = {.step = 2, .samples = 8},
                         .model = latin,
                         .tokenizer = "",
                         .alphabet = "a\0b",
                         .alphabet_bytes = 3};
    struct place place = {.name = latin, .weight = 1, .samples = 5, .span = 1};

    PUSH(&f->arena, place.orders, (struct epoch_order){0});
    PUSH(&f->arena, m.mix.places, place);
    PUSH(&f->arena, m.identity, (struct named_text){"model.load", latin});
    PUSH(&f->arena, m.amendments, (struct amendment){1, latin});
    assert_int_equal(manifest_write(f->folder, &m, &f->err), 0);
}

TEST(text_that_is_not_utf8_comes_back_as_it_was)
{
    struct manifest m;
    bool too_new;

    write_small(f);
    assert_int_equal(manifest_read(&f->arena, f->folder, &m, &too_new, &f->err), 0);
    assert_string_equal(m.model, latin);
    assert_string_equal(table_find(m.identity, "model.load"), latin);
    assert_string_equal(m.amendments.at[0].changes, latin);
    assert_string_equal(m.mix.places.at[0].name, latin);
    assert_memory_equal(m.alphabet, "a\0b", 4);

    json_t *legible = json_legible("\xc3\xa9t\xe9");
    assert_string_equal(json_string_value(legible), "\xc3\xa9t\\xe9");
    json_decref(legible);
}

/* Reads the small manifest with these members in place of its own, and a checksum that holds. */
static bool is_refused(struct fixture *f, const char *members)
{
    const char *path = path_join(&f->arena, f->folder, "manifest.json");
    struct manifest m;
    bool too_new;

    write_small(f);

    json_t *root = json_load_file(path, JSON_ALLOW_NUL, NULL);
    json_t *changes = json_loads(members, JSON_ALLOW_NUL, NULL);
    assert_int_equal(json_object_update(root, changes), 0);
    json_object_del(root, "checksum");

    char *text = json_dumps(root, JSON_COMPACT | JSON_SORT_KEYS);
    json_object_set_new(root, "checksum",
                        json_sprintf("%016" PRIx64, (uint64_t)XXH3_64bits(text, strlen(text))));
    json_dump_file(root, path, 0);
    free(text);
    json_decref(changes);
    json_decref(root);
    return manifest_read(&f->arena, f->folder, &m, &too_new, &f->err) != 0;
}

#define FILE_OF(name, bytes) "{\"name\":\"" name "\",\"bytes\":" #bytes ",\"xxh3\":\"0\"}"
#define SOURCE_WITH(members)                                                              \
    "{\"sources\":[{\"name\":\"a\",\"contents\":\"1\",\"stream\":0,\"span\":1,\"epoch\":" \
    "0," members "}]}"
#define ORDERS(from) "\"orders\":[{\"from\":" #from ",\"shuffle\":true,\"seed\":1}]"

TEST(a_claim_beyond_its_limit_is_refused_by_name)
{
    static const char *const claims[][2] = {
        {"{\"step\":2147483648}", "step is 2147483648|2147483647"},
        {"{\"samples\":9223372036854775807}", "samples is"},
        {"{\"seq_len\":16777217}", "seq_len|16777216"},
        {"{\"best_step\":3}", "best_step"},
        {"{\"loss_scale\":-1}", "loss_scale"},
        {"{\"updates\":{\"w\":-1}}", "updates is -1"},
        {"{\"model\":\"\\u0000\"}", "model"},
        {"{\"files\":[" FILE_OF("a", 1) "," FILE_OF("a", 1) "]}", "listed twice"},
        {"{\"files\":[" FILE_OF("..", 1) "]}", "no file's name"},
        {"{\"files\":[" FILE_OF("a", -1) "]}", "bytes is -1"},
        {"{\"attachments\":[" FILE_OF("a", 3000000000) "]}", "attaches|limit"},
        {"{\"mix_start\":9}", "place"},
        {SOURCE_WITH("\"weight\":1,\"samples\":0,\"taken\":0," ORDERS(0)), "place"},
        {SOURCE_WITH("\"weight\":1,\"samples\":5,\"taken\":5," ORDERS(0)), "place"},
        {SOURCE_WITH("\"weight\":-1,\"samples\":5,\"taken\":4," ORDERS(0)), "place"},
        {SOURCE_WITH("\"weight\":1,\"samples\":5,\"taken\":4," ORDERS(2)), "place"},
        {SOURCE_WITH("\"weight\":1,\"samples\":5,\"taken\":4,\"orders\":[]"), "place"},
    };
    name_list many = {0};

    assert_false(is_refused(f, SOURCE_WITH("\"weight\":1,\"samples\":5,\"taken\":4," ORDERS(0))));
    for (int i = 0; i < COUNT(claims); i++)
        assert_refused(f, is_refused(f, claims[i][0]), claims[i][1]);
    while (many.count < 257)
        PUSH(&f->arena, many, "0");
    assert_refused(f,
                   is_refused(f, arena_printf(&f->arena, "{\"attachments\":[%s]}",
                                              join_texts(&f->arena, many, ","))),
                   "attachments has 257|256");
}

/* Tensor w has these stripes, in two files of 16 bytes. */
#define INDEX_OF(stripes)                                                                  \
    "{\"files\":[" FILE_OF("a", 16) "," FILE_OF("b", 16) "],\"tensor_tilings\":{\"w\":0}," \
                                                         "\"tilings\":[[" stripes "]]}"
#define STRIPE(origin, shape, along, count, file, step)                                 \
    "{\"origin\":" origin ",\"shape\":" shape ",\"along\":" #along ",\"count\":" #count \
    ",\"file\":" #file ",\"step\":" #step "}"

TEST(an_index_that_no_files_could_match_is_refused)
{
    static const char *const impossible[] = {
        INDEX_OF(""),
        INDEX_OF("7"),
        INDEX_OF(STRIPE("[0]", "[2,2]", 0, 2, 0, 1)),
        INDEX_OF(STRIPE("[0,0]", "[2,-2]", 0, 2, 0, 1)),
        INDEX_OF(STRIPE("[0,0]", "[2,2]", 2, 2, 0, 1)),
        INDEX_OF(STRIPE("[0,0]", "[2,2]", 0, 0, 0, 1)),
        INDEX_OF(STRIPE("[0,0]", "[1,2]", 0, 3, 0, 1)),
        INDEX_OF(STRIPE("[0,0]", "[2,2]", 0, 2, 1, 1)),
        INDEX_OF(STRIPE("[0,0]", "[2,2]", 0, 2, 0, -1)),
        INDEX_OF(STRIPE("[0,0]", "[2,2]", 0, 2, 0, 0)),
        INDEX_OF(STRIPE("[]", "[]", 0, 2, 0, 1)),
        INDEX_OF(STRIPE("[1,0]", "[1,2]", 0, 2, 0, 1)),
        INDEX_OF(STRIPE("[0]", "[2]", 0, 1, 0, 0) "," STRIPE("[1]", "[2]", 0, 1, 1, 0)),
        INDEX_OF(STRIPE("[0]", "[2]", 0, 1, 0, 0) "," STRIPE("[2,0]", "[2,1]", 0, 1, 1, 0)),
        INDEX_OF(STRIPE("[0,0]", "[4294967296,4294967296]", 0, 1, 0, 0)),
        INDEX_OF(STRIPE("[4611686018427387902]", "[4611686018427387902]", 0, 2, 0, 1)),
    };

    assert_false(is_refused(f, INDEX_OF(STRIPE("[0,0]", "[2,2]", 1, 2, 1, -1))));
    assert_false(is_refused(f, INDEX_OF(STRIPE("[]", "[]", 0, 1, 1, 0))));
    for (int i = 0; i < COUNT(impossible); i++)
        assert_refused(f, is_refused(f, impossible[i]), "damaged|tiling 0");
    assert_refused(f, is_refused(f, INDEX_OF(STRIPE("[0]", "[9]", 0, 1, 0, 0))), "larger than");
    assert_refused(f, is_refused(f, "{\"tensor_tilings\":{\"w\":0}}"), "w has no tiling");
}

TEST(a_run_from_before_a_key_had_its_old_value)
{
    text_table now = {0};

    PUSH(&f->arena, now, (struct named_text){"data.document_mask", "false"});
    PUSH(&f->arena, now, (struct named_text){"optimizer.groups", "none"});
    assert_null(identity_changes(&f->arena, (text_table){0}, now));
    now.at[0].text = "true";
    assert_string_equal(identity_changes(&f->arena, (text_table){0}, now),
                        "data.document_mask (false to true)");
}

SUITE(manifest, CASE(a_run_from_before_a_key_had_its_old_value),
      CASE(text_that_is_not_utf8_comes_back_as_it_was),
      CASE(a_claim_beyond_its_limit_is_refused_by_name),
      CASE(an_index_that_no_files_could_match_is_refused));
