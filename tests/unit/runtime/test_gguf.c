/* test_gguf.c: the types of a GGUF file's rows. */
#include "export/gguf/format.h"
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

SUITE(gguf, CASE(gguf_blocks_hold_a_scale_and_the_nearest_codes),
      CASE(gguf_rows_name_the_element_that_their_type_cannot_hold));
