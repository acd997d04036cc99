/* test_spmd_rules.c: inferred placements, beside those that PaddlePaddle's tests of its own rules
 * expect (test/auto_parallel/spmd_rules, Apache-2.0). apt-train-migration(7) names the differences.
 *
 * The mesh is x = 2 by y = 3. "y-+x" is split over y along its first dimension, whole along its
 * second, and a pending sum over x. */
#include "unit/unit.h"

struct row {
    const char *op;     /* its keys; any earlier layers come before a bar */
    const char *shapes; /* of the inputs a and b, between spaces, as their placements are */
    const char *given;
    const char *paddle; /* NULL if Paddle refuses */
    const char *ours;   /* if it differs */
};

static const char *next_word(char **words)
{
    return *words ? strsep(words, " ") : NULL;
}

/* Nothing for NULL. */
static const char *pin(struct arena *arena, const char *placement)
{
    name_list dims = {0};

    if (!placement)
        return "";
    for (const char *axis = placement; *axis; axis++)
        PUSH(arena, dims, arena_printf(arena, "\"%c\"", *axis));
    return arena_printf(arena, "shard = { out = [%s]; };", join_texts(arena, dims, ", "));
}

static const char *placement_of(struct arena *arena, const struct plan *plan, const char *path)
{
    const struct value *value = graph_find_layer(plan->graph, path)->result;
    const struct axes *axes = layout_axes(&plan->layout);
    char *dims = arena_printf(arena, "%.*s", value->shape.ndims, "------");
    const char *pending = "";

    for (int axis = 0; axis < axes->count; axis++) {
        struct axis_placement on = value->placement.on[axis];

        if (on.split)
            dims[on.dim] = *(dims[on.dim] == '-' ? axes->at[axis].name : "2"); /* 2: by both */
        if (on.pending)
            pending = arena_printf(arena, "%s+%s", pending, axes->at[axis].name);
    }
    return arena_printf(arena, "%s%s", dims, pending);
}

/* Forward: the output's placement, from the inputs'. Backward: the inputs', from the output's. */
static const char *infer(struct fixture *f, struct row row, bool is_forward)
{
    struct arena *arena = &f->arena;
    char *shapes = arena_strdup(arena, row.shapes);
    char *given = is_forward ? arena_strdup(arena, row.given) : NULL;
    const char *layers = "", *bar = strchr(row.op, '|');
    name_list inputs = {0}, found = {0};

    for (const char *shape; (shape = next_word(&shapes));) {
        PUSH(arena, inputs, inputs.count ? "b" : "a");
        layers =
            arena_printf(arena, "%s{ name = \"%s\"; op = \"parameter\"; shape = [%s]; %s },",
                         layers, inputs.at[inputs.count - 1], shape, pin(arena, next_word(&given)));
    }
    if (bar)
        layers = arena_printf(arena, "%s{ %.*s },", layers, (int)(bar - row.op), row.op);

    const char *text = arena_printf(
        arena,
        "model = { layers = (%s { name = \"result\"; %s %s %s }, { op = \"average\"; }); };"
        "data = { seq_len = 1; }; parallel = { mp = 1; dp = 1; pp = 1; axes = { x = 2; y = 3; }; "
        "};",
        layers, bar ? bar + 1 : row.op, inputs.count == 2 ? "in = [\"a\", \"b\"];" : "",
        pin(arena, is_forward ? NULL : row.given));
    const struct plan *plan = MUST(fixture_plan(f, text, "train.batch=1", 6));
    if (is_forward)
        return placement_of(arena, plan, "result");
    EACH (input, inputs)
        PUSH(arena, found, placement_of(arena, plan, input));
    return join_texts(arena, found, " ");
}

static void check(struct fixture *f, const struct row *rows, int count, bool is_forward)
{
    int wrong = 0;

    for (const struct row *row = rows; row < rows + count; row++) {
        const char *got = infer(f, *row, is_forward);
        const char *expected = row->ours ? row->ours : row->paddle;

        if (!same_text(got, expected)) {
            print_error("%s on %s, given %s: %s, and not %s\n", row->op, row->shapes, row->given,
                        got, expected);
            wrong++;
        }
    }
    assert_int_equal(wrong, 0);
}

#define CHECK(forward, backward) \
    (check(f, forward, COUNT(forward), true), check(f, backward, COUNT(backward), false))

#define MATMUL(a, b) "op = \"matmul\"; transpose_a = " #a "; transpose_b = " #b ";"
#define ADD "op = \"add\";"
#define SUM(axis, keep) "op = \"reduce\"; how = \"sum\"; axis = " #axis "; keep = " #keep ";"
#define SOFTMAX(axis) "op = \"softmax\"; axis = " #axis ";"
#define TRANSPOSE(...) "op = \"transpose\"; order = [" #__VA_ARGS__ "];"
#define RESHAPE(...) "op = \"reshape\"; shape = [" #__VA_ARGS__ "];"

/* clang-format off */
#define SAME(op, shapes, given, paddle) {op, shapes, given, paddle, NULL}

TEST(matmul_follows_paddles_rule)
{
    static const struct row forward[] = {
        SAME(MATMUL(0, 0), "64,32 32,48", "yx x-", "y-+x"),
        SAME(MATMUL(0, 0), "64,32 32,48", "y- --", "y-"),
        SAME(MATMUL(0, 0), "64,32 32,48", "-- -x", "-x"),
        SAME(MATMUL(0, 0), "64,32 32,48", "yx --", "y-+x"),
        SAME(MATMUL(0, 0), "64,32 32,48", "-- yx", "-x+y"),
        SAME(MATMUL(0, 0), "512,48,64,32 32,48", "xy-- --", "xy--"),
        SAME(MATMUL(0, 0), "512,48,64,32 32,48", "y--x --", "y---+x"),
        SAME(MATMUL(1, 0), "512,48,32,64 32,48", "y--x --", "y-x-"),
        SAME(MATMUL(0, 1), "512,48,64,32 48,32", "---- yx", "---y+x"),
        SAME(MATMUL(1, 1), "512,48,32,64 48,32", "--xy yx", "--y-+x"),
        {MATMUL(1, 1), "512,48,32,64 48,32", "--y- -x", NULL, "----+x+y"},
    }, backward[] = {
        SAME(MATMUL(0, 0), "64,32 32,48", "yx", "y- -x"),
        SAME(MATMUL(0, 0), "1,64,32 512,48,32,48", "yx--", "--- yx--"),
        SAME(MATMUL(0, 0), "512,48,64,32 512,1,32,48", "-x-y", "-x-- ---y"),
        SAME(MATMUL(1, 1), "512,48,32,64 512,1,48,32", "--xy", "---x --y-"),
    };

    CHECK(forward, backward);
}

TEST(elementwise_ops_follow_paddles_rule)
{
    static const struct row forward[] = {
        SAME("op = \"relu\";", "64,36", "-x", "-x"),
        SAME(ADD, "64,36 64,36", "x- --", "x-"),
        SAME(ADD, "64,36 64,36", "x- -x", "x-"),
        SAME(ADD, "64,36 64,36", "-- --", "--"),
        SAME(ADD, "64,36,12 12", "x-- -", "x--"),
        SAME(ADD, "64,36,12 12", "-x- -", "-x-"),
        SAME(ADD, "64,36,12 12", "--x -", "--x"),
        SAME(ADD, "64,36,12 12", "--- x", "--x"),
        SAME(ADD, "64,36,12 1,12", "-x- --", "-x-"),
        SAME(ADD, "64,1,1,12 64,32,12", "x--- ---", "x---"),
        SAME(ADD, "64,1,1,12 64,32,12", "---- x--", "-x--"),
        SAME(ADD, "96,24,48 96,24,48", "xy- ---", "xy-"),
        SAME(ADD, "96,24,48 96,24,48", "x-- -yx", "xy-"),
        SAME(ADD, "96,24,48 48", "x-- y", "x-y"),
        SAME(ADD, "96,24,48 48", "xy- x", "xy-"),
        SAME(ADD, "96,1,1,48 96,24,48", "---y x-y", "-x-y"),
    }, backward[] = {
        SAME("op = \"relu\";", "64,36", "-x", "-x"),
        SAME(ADD, "64,36 64,36", "x-", "x- x-"),
        SAME(ADD, "64,36 64,36", "--", "-- --"),
        SAME(ADD, "64,36,12 12", "x--", "x-- -"),
        SAME(ADD, "64,36,12 12", "-x-", "-x- -"),
        SAME(ADD, "64,36,12 12", "--x", "--x x"),
        SAME(ADD, "64,36,12 1,12", "-x-", "-x- --"),
        SAME(ADD, "64,1,1,12 64,32,12", "x---", "x--- ---"),
        SAME(ADD, "64,1,1,12 64,32,12", "-x--", "---- x--"),
        SAME(ADD, "96,24,48 96,24,48", "xy-", "xy- xy-"),
        SAME(ADD, "96,24,48 48", "x-y", "x-y y"),
        SAME(ADD, "96,24,48 48", "xy-", "xy- -"),
        SAME(ADD, "96,1,1,48 96,24,48", "-x-y", "---y x-y"),
    };

    CHECK(forward, backward);
}

/* Paddle's reductions over two axes are two layers. */
TEST(reduce_follows_paddles_rule)
{
    static const struct row forward[] = {
        SAME(SUM(0, 0), "64,32", "x-", "-+x"),
        SAME(SUM(0, 1), "64,32", "x-", "--+x"),
        SAME(SUM(1, 0), "64,32", "x-", "x"),
        SAME(SUM(1, 1), "64,32", "x-", "x-"),
        SAME(SUM(0, 1) "|" SUM(1, 1), "64,32", "x-", "--+x"),
        SAME(SUM(2, 0) "|" SUM(1, 0), "96,24,48", "x--", "x"),
        SAME(SUM(2, 0) "|" SUM(1, 0), "96,24,48", "-xy", "-+x+y"),
        SAME(SUM(2, 0) "|" SUM(1, 0), "96,24,48", "y--", "y"),
        SAME(SUM(2, 0) "|" SUM(1, 0), "96,24,48", "xy-", "x+y"),
        SAME(SUM(2, 1) "|" SUM(1, 1), "96,24,48", "xy-", "x--+y"),
        {"op = \"reduce\"; how = \"max\"; axis = 0;", "64,32", "x-", "-+x", "-"},
    }, backward[] = {
        SAME(SUM(0, 0), "64,32", "-", "--"),
        SAME(SUM(0, 1), "64,32", "--", "--"),
        SAME(SUM(1, 0), "64,32", "x", "x-"),
        SAME(SUM(1, 1), "64,32", "x-", "x-"),
        SAME(SUM(0, 1) "|" SUM(1, 1), "64,32", "--", "--"),
        SAME(SUM(2, 0) "|" SUM(1, 0), "96,24,48", "x", "x--"),
        SAME(SUM(2, 0) "|" SUM(1, 0), "96,24,48", "-", "---"),
        SAME(SUM(2, 0) "|" SUM(1, 0), "96,24,48", "y", "y--"),
        SAME(SUM(2, 1) "|" SUM(1, 1), "96,24,48", "x--", "x--"),
    };

    CHECK(forward, backward);
}

TEST(softmax_follows_paddles_rule)
{
    static const struct row either_way[] = {
        SAME(SOFTMAX(-1), "8,16,48", "y--", "y--"),
        SAME(SOFTMAX(-1), "8,16,48", "-y-", "-y-"),
        SAME(SOFTMAX(-1), "8,16,48", "y-x", "y--"),
        SAME(SOFTMAX(1), "8,16,48", "-yx", "--x"),
        SAME(SOFTMAX(-2), "8,16,48", "-yx", "--x"),
    };

    CHECK(either_way, either_way);
}

TEST(transpose_follows_paddles_rule)
{
    static const struct row forward[] = {
        SAME(TRANSPOSE(1, 0), "64,36", "x-", "-x"),
        SAME(TRANSPOSE(0, 1), "64,36", "x-", "x-"),
        SAME(TRANSPOSE(0, 2, 3, 1), "64,48,36,24", "--x-", "-x--"),
        SAME(TRANSPOSE(0, 2, 3, 1), "64,48,36,24", "-xy-", "-y-x"),
        SAME(TRANSPOSE(0, 2, 3, 1), "64,48,36,24", "----", "----"),
        SAME(TRANSPOSE(-1, 0, -2, 1), "64,48,36,24", "--xy", "y-x-"),
    }, backward[] = {
        SAME(TRANSPOSE(1, 0), "64,36", "-x", "x-"),
        SAME(TRANSPOSE(0, 1), "64,36", "x-", "x-"),
        SAME(TRANSPOSE(0, 2, 3, 1), "64,48,36,24", "-x--", "--x-"),
        SAME(TRANSPOSE(0, 2, 3, 1), "64,48,36,24", "-y-x", "-xy-"),
        SAME(TRANSPOSE(0, 2, 3, 1), "64,48,36,24", "----", "----"),
        SAME(TRANSPOSE(-1, 0, -2, 1), "64,48,36,24", "y-x-", "--xy"),
    };

    CHECK(forward, backward);
}

TEST(reshape_follows_paddles_rule)
{
    static const struct row forward[] = {
        SAME(RESHAPE(1, 72, 48, 4, 6), "6,12,48,24", "x-y-", "-xy--"),
        SAME(RESHAPE(1, 72, 48, 4, 6), "6,12,48,24", "y--x", "-y-x-"),
        SAME(RESHAPE(3, 24, 6, 8, 24), "6,12,48,24", "y--x", "y---x"),
        SAME(RESHAPE(3, 24, 6, -1, 24), "6,12,48,24", "--xy", "--x-y"),
        SAME(RESHAPE(6, 12, 48, 24), "6,12,48,24", "--xy", "--xy"),
        SAME(RESHAPE(72, 3, 16, 24), "6,12,48,24", "x-y-", "xy--"),
        SAME(RESHAPE(6, 12, 48, 24), "1,72,48,4,6", "-y-x-", "y--x"),
        SAME(RESHAPE(8, 1024, -1, 192), "8,1024,3072", "xy-", "xy--"),
        SAME(RESHAPE(8, 1024, -1, 192), "8,1024,3072", "y-x", "y-x-"),
        {RESHAPE(1, 72, 48, 4, 6), "6,12,48,24", "-x-y", "-----", "---y-"},
        {RESHAPE(3, 24, 6, 8, 24), "6,12,48,24", "xy--", "-----", "x----"},
        {RESHAPE(72, 3, 16, 24), "6,12,48,24", "y-x-", "y---", "yx--"},
        {RESHAPE(8, 1024, -1, 192), "8,1024,3072", "x-y", "x---", "x-y-"},
    }, backward[] = {
        SAME(RESHAPE(1, 72, 48, 4, 6), "6,12,48,24", "-xy--", "x-y-"),
        SAME(RESHAPE(1, 72, 48, 4, 6), "6,12,48,24", "-----", "----"),
        SAME(RESHAPE(1, 72, 48, 4, 6), "6,12,48,24", "-y-x-", "y--x"),
        SAME(RESHAPE(1, 72, 48, 4, 6), "6,12,48,24", "-x--y", "x---"),
        SAME(RESHAPE(3, 24, 6, 8, 24), "6,12,48,24", "y---x", "y--x"),
        SAME(RESHAPE(3, 24, 6, 8, 24), "6,12,48,24", "--x-y", "--xy"),
        SAME(RESHAPE(3, 24, 6, 8, 24), "6,12,48,24", "-y--x", "---x"),
        SAME(RESHAPE(6, 12, 48, 24), "6,12,48,24", "--xy", "--xy"),
        SAME(RESHAPE(72, 3, 16, 24), "6,12,48,24", "xy--", "x-y-"),
        SAME(RESHAPE(72, 3, 16, 24), "6,12,48,24", "y---", "y---"),
        SAME(RESHAPE(8, 1024, -1, 192), "8,1024,3072", "xy--", "xy-"),
        SAME(RESHAPE(8, 1024, -1, 192), "8,1024,3072", "x-y-", "x-y"),
    };

    CHECK(forward, backward);
}
/* clang-format on */

SUITE(spmd_rules, CASE(matmul_follows_paddles_rule), CASE(elementwise_ops_follow_paddles_rule),
      CASE(reduce_follows_paddles_rule), CASE(softmax_follows_paddles_rule),
      CASE(transpose_follows_paddles_rule), CASE(reshape_follows_paddles_rule));
