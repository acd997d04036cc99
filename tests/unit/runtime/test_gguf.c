/* test_gguf.c: the types of a GGUF file's rows, and the families' gguf groups. */
#include "export/gguf/format.h"
#include "family/family.h"
#include "unit/unit.h"

enum { COLUMNS = 3 * Q8_COLUMNS, BLOCK_BYTES = 2 + Q8_COLUMNS };

TEST(gguf_blocks_hold_a_scale_and_the_nearest_codes)
{
    float x[COLUMNS] = {0}; /* the last block stays zero */
    int8_t blocks[3][BLOCK_BYTES];

    for (int i = 0; i < 2 * Q8_COLUMNS; i++)
        x[i] = draw_real(f) * (i < Q8_COLUMNS ? 0.25F : 500);
    x[5] = -127.0F / 256;
    x[Q8_COLUMNS] = 127 * 4;
    memset(blocks, 1, sizeof blocks);
    assert_int_equal(gguf_bytes(GGUF_Q8_0, COLUMNS), sizeof blocks);
    assert_int_equal(gguf_encode(GGUF_Q8_0, x, COLUMNS, blocks), -1);
    for (int block = 0; block < COUNT(blocks); block++) {
        double scale = (double[]){1.0 / 256, 4, 0}[block];
        uint16_t half;

        memcpy(&half, blocks[block], sizeof half);
        assert_near(f16_widen(half), scale, 0);
        for (int i = 0; i < Q8_COLUMNS; i++)
            assert_near(blocks[block][2 + i], scale > 0 ? x[block * Q8_COLUMNS + i] / scale : 0,
                        0.5);
    }
}

TEST(gguf_rows_name_the_element_that_their_type_cannot_hold)
{
    static const struct {
        enum gguf_type type;
        float largest, beyond;
    } limits[] = {{.type = GGUF_F32, .largest = 3.4e38F, .beyond = INFINITY},
                  {.type = GGUF_BF16, .largest = 3.3e38F, .beyond = 3.4e38F},
                  {.type = GGUF_F16, .largest = 65519, .beyond = 65520},
                  {.type = GGUF_Q8_0, .largest = 8.3e6F, .beyond = 8.4e6F}};
    float x[COLUMNS] = {1e-44F, [Q8_COLUMNS + 9] = 2}, out[COLUMNS];

    for (int i = 0; i < COUNT(limits); i++) {
        const float tried[] = {-limits[i].largest, -limits[i].beyond, NAN};

        for (int k = 0; k < COUNT(tried); k++) {
            x[Q8_COLUMNS + 3] = tried[k];
            assert_int_equal(gguf_encode(limits[i].type, x, COLUMNS, out), k ? Q8_COLUMNS + 3 : -1);
        }
    }
}

/* Adds the vars that the setting's expressions use, also through other vars. */
static void add_used_vars(struct arena *arena, const struct setting *vars,
                          const struct setting *setting, name_list *used)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz0123456789_";
    static const char *const no_expressions[] = {"architecture", "tensors",  "layers",
                                                 "because",      "scalings", "rstrip"};

    for (int i = 0; i < COUNT(no_expressions); i++)
        if (setting->name && same_text(setting->name, no_expressions[i]))
            return;
    EACH (item, setting->items)
        add_used_vars(arena, vars, item, used);
    for (const char *at = setting->type == SETTING_TEXT ? setting->text : ""; *at;) {
        size_t length = strspn(at, letters);
        const struct setting *var = setting_find(vars, arena_strndup(arena, at, length));

        if (var && !names_hold(*used, var->name)) {
            PUSH(arena, *used, var->name);
            add_used_vars(arena, vars, var, used);
        }
        at += MAX(length, 1);
    }
}

/* In the family's model with two blocks, and the var at that value. */
static int64_t count_weights(struct fixture *f, const struct family *family, const char *var,
                             const struct setting *value)
{
    struct data_spec data = data_spec_for_tokens(&f->arena, 1, 0);
    struct model_source source = family->model;
    struct graph *graph;
    int64_t count = 0;

    model_set_var(&f->arena, &source, "depth",
                  &(struct setting){.type = SETTING_INT, .integer = 2, .real = 2});
    model_set_var(&f->arena, &source, var, value);
    if (model_build_plain(&f->arena, &source, &data, &graph, &f->err) != 0)
        FAIL_TEST("%s", f->err.message);
    EACH (parameter, graph->parameters)
        count += shape_count(&parameter->master->shape);
    return count;
}

/* A switch for biases or a tie shows in the tensors, and llama.cpp refuses any that it has no use
 * for. */
static bool switches_tensors(struct fixture *f, const struct family *family, const char *var)
{
    const struct setting off = {.type = SETTING_BOOL}, on = {.type = SETTING_BOOL, .integer = 1};

    return setting_find(family->model.vars, var)->type == SETTING_BOOL &&
           count_weights(f, family, var, &off) != count_weights(f, family, var, &on);
}

static void assert_settings_reach_gguf(struct fixture *f, const struct family *family)
{
    name_list used = {0};

    add_used_vars(&f->arena, family->model.vars, family->gguf, &used);
    EACH (setting, family->settings) {
        bool export_adds_it =
            same_text(setting.key, "vocab_size") || same_text(setting.key, family->context);

        EACH (var, setting.vars)
            if (!export_adds_it && !ends_with(var, "dropout") && !names_hold(used, var) &&
                !switches_tensors(f, family, var))
                FAIL_TEST("%s: gguf has no key and no rule for %s", family->path, setting.key);
    }
}

TEST(gguf_has_a_key_a_tensor_or_a_rule_for_each_setting_of_a_family)
{
    name_list types = family_types(&f->arena);
    int checked = 0;

    EACH (type, types) {
        struct family family;

        if (family_read(&f->arena, type, NOWHERE, &family, &f->err) != 0)
            FAIL_TEST("%s", f->err.message);
        if (!setting_find(family.gguf, "architecture"))
            continue;
        assert_settings_reach_gguf(f, &family);
        checked++;
    }
    assert_true(checked >= 15);
}

SUITE(gguf, CASE(gguf_has_a_key_a_tensor_or_a_rule_for_each_setting_of_a_family),
      CASE(gguf_blocks_hold_a_scale_and_the_nearest_codes),
      CASE(gguf_rows_name_the_element_that_their_type_cannot_hold));
