/* test_mix.c: the order of a mix's samples, and its places across changes of the settings. */
#include <stdio.h>

#include "base/random.h"
#include "data/mix.h"
#include "unit/unit.h"

enum { FILES = 6, MOST_FILE_SAMPLES = 40 };

static int64_t samples_of(int file)
{
    return 7 + 5 * file;
}

static void add_source(struct fixture *f, struct mix *mix, int file, double weight,
                       struct epoch_order order)
{
    struct place place = {.name = arena_printf(&f->arena, "%d.txt", file),
                          .contents = 1 + (uint64_t)file,
                          .weight = weight,
                          .stream = mix->places.count,
                          .samples = samples_of(file),
                          .span = 8};

    PUSH(&f->arena, place.orders, order);
    PUSH(&f->arena, mix->places, place);
}

static struct mix resume(struct fixture *f, struct mix saved, struct mix wanted, int64_t consumed)
{
    struct mix mix = mix_resume(&f->arena, &saved, &wanted, consumed, &(name_list){0});

    assert_true(mix_is_sound(&mix, consumed));
    return mix;
}

static struct draw draw(struct fixture *f, const struct mix *mix, int64_t consumed)
{
    return mix_draw(mix, mix_shares(&f->arena, mix), consumed);
}

/* The order that checkpoints of formats 1 and 2 rest on. */
static struct draw draw_plainly(const struct mix *mix, int64_t count, int64_t seed)
{
    int source = 0;
    char name[32];

    for (; source + 1 < mix->places.count; source++) {
        double rest = 0;

        for (int j = source; j < mix->places.count; j++)
            rest += mix->places.at[j].weight;

        double share = mix->places.at[source].weight / rest;
        int64_t before = llround(share * (double)count);
        if (llround(share * (double)(count + 1)) > before) {
            count = before;
            break;
        }
        count -= before;
    }

    int64_t samples = mix->places.at[source].samples;
    snprintf(name, sizeof name, "data:%d", source);
    return (struct draw){source, random_permute(random_stream(seed, name, count / samples), samples,
                                                count % samples)};
}

TEST(a_new_mix_draws_as_the_first_formats_did)
{
    for (int sources = 1; sources < 40; sources++) {
        struct mix mix = {0};

        for (int i = 0; i < sources; i++)
            add_source(f, &mix, i, 0.1 * (1 + i * sources % 7),
                       (struct epoch_order){.from = 0, .shuffle = true, .seed = 5});

        share_list shares = mix_shares(&f->arena, &mix);
        for (int64_t consumed = 0; consumed < 400; consumed++) {
            struct draw got = mix_draw(&mix, shares, consumed);
            struct draw expected = draw_plainly(&mix, consumed, 5);

            assert_int_equal(got.source, expected.source);
            assert_int_equal(got.index, expected.index);
        }
    }
}

/* Some of the files, in some order, with some weights; a quarter of them under another path. */
static struct mix random_mix(struct fixture *f, int64_t round, bool reseeds)
{
    struct random_stream stream = random_stream(1, "mix", round);
    uint32_t words[2 + FILES];
    struct mix mix = {0};

    random_words(stream, 0, COUNT(words), words);

    bool shuffle = !reseeds || words[1] % 4 != 0;
    struct epoch_order order = {.shuffle = shuffle, .seed = reseeds && shuffle ? words[1] % 3 : 0};
    for (int i = 0; i <= (int)(words[0] % FILES); i++) {
        add_source(f, &mix, (int)random_permute(stream, FILES, i), 0.1 * (1 + words[2 + i] % 9),
                   order);
        if (words[2 + i] % 4 == 0)
            mix.places.at[i].name = "moved.txt";
    }
    return mix;
}

TEST(whatever_is_amended_each_epoch_has_each_sample_once)
{
    int64_t given[FILES] = {0}, visits[FILES][MOST_FILE_SAMPLES] = {0}, consumed = 0;
    struct mix mix = random_mix(f, 0, true);

    for (int64_t round = 1; round < 500; round++) {
        for (int64_t end = consumed + round % 23; consumed < end; consumed++) {
            struct draw got = draw(f, &mix, consumed);
            int file = (int)mix.places.at[got.source].contents - 1;

            assert_int_equal(visits[file][got.index]++, given[file]++ / samples_of(file));
        }
        mix = resume(f, mix, random_mix(f, round, true), consumed);
    }
    assert_int_equal(mix.places.count, FILES);
    assert_true(given[FILES - 1] > 10 * samples_of(FILES - 1));
}

TEST(a_source_keeps_its_own_shuffle_wherever_it_moves)
{
    struct mix first = {0}, mix;
    int64_t given[FILES] = {0}, consumed = 0;

    for (int file = 0; file < FILES; file++)
        add_source(f, &first, file, 1, (struct epoch_order){.shuffle = true});
    mix = first;
    for (int64_t round = 0; round < 50; round++) {
        mix = resume(f, mix, random_mix(f, round, false), consumed);
        for (int64_t end = consumed + 11; consumed < end; consumed++) {
            struct draw got = draw(f, &mix, consumed);
            int file = (int)mix.places.at[got.source].contents - 1;
            struct mix alone = {.places = {.at = &first.places.at[file], .count = 1}};

            assert_int_equal(got.index, draw(f, &alone, given[file]++).index);
        }
    }
}

TEST(a_file_that_is_named_twice_has_two_places)
{
    struct mix twice = {0}, reweighted = {0};

    for (int i = 0; i < 2; i++) {
        add_source(f, &twice, 5, i ? 1 : 3, (struct epoch_order){0});
        add_source(f, &reweighted, 5, 1, (struct epoch_order){0});
    }

    struct mix mix = resume(f, twice, reweighted, 12);
    assert_int_equal(draw(f, &mix, 12).index, 9);
    assert_int_equal(draw(f, &mix, 13).index, 3);
}

TEST(weights_in_the_same_proportion_keep_the_start)
{
    struct mix mixes[2] = {0};

    for (int i = 0; i < 2; i++)
        for (int file = 0; file < 2; file++)
            add_source(f, &mixes[i], file, (file ? 1 : 3) * (i ? 0.25 : 1),
                       (struct epoch_order){0});
    assert_int_equal(resume(f, mixes[0], mixes[1], 5).start, 0);
}

TEST(other_samples_go_on_from_the_same_token_or_start_an_epoch)
{
    for (int shuffle = 0; shuffle < 2; shuffle++) {
        struct mix old = {0}, longer = {0};
        name_list notices = {0};

        add_source(f, &old, 5, 1, (struct epoch_order){.shuffle = shuffle});
        add_source(f, &longer, 5, 1, (struct epoch_order){.shuffle = shuffle});
        longer.places.at[0].span = 16;
        longer.places.at[0].samples = 16;

        struct mix mix = mix_resume(&f->arena, &old, &longer, 32 + 9, &notices);
        assert_int_equal(mix.places.at[0].epoch, shuffle ? 2 : 1);
        assert_int_equal(mix.places.at[0].taken, shuffle ? 0 : 5);
        assert_int_equal(notices.count, 1);
        assert_true(starts_with(notices.at[0], shuffle ? "warning: 5.txt" : "note: 5.txt"));
    }
}

/* Each weight is 0 in a third of the phases. */
static weight_list random_weights(struct fixture *f)
{
    weight_list weights = {0};

    for (int file = 0; file < FILES; file++)
        PUSH(&f->arena, weights, 0.3 * draw_int(f, 0, 2));
    weights.at[draw_int(f, 0, FILES - 1)] = 1;
    return weights;
}

TEST(phases_miss_no_sample_and_draw_alike_after_a_resume_at_any_point)
{
    int64_t given[FILES] = {0}, visits[FILES][MOST_FILE_SAMPLES] = {0}, consumed = 0;
    struct mix first = {0};

    for (int file = 0; file < FILES; file++)
        add_source(f, &first, file, 1, (struct epoch_order){.shuffle = true});

    struct mix mix = first, resumed = first;
    for (int phase = 0; phase < 100; phase++) {
        weight_list weights = random_weights(f);
        struct mix wanted = mix_reweight(&f->arena, &first, weights, 0);

        mix = mix_reweight(&f->arena, &mix, weights, consumed);
        for (int64_t end = consumed + 1 + phase % 17; consumed < end; consumed++) {
            resumed = resume(f, resumed, wanted, consumed);

            struct draw got = draw(f, &mix, consumed), again = draw(f, &resumed, consumed);
            assert_true(weights.at[got.source] > 0);
            assert_int_equal(visits[got.source][got.index]++,
                             given[got.source]++ / samples_of(got.source));
            assert_int_equal(again.source, got.source);
            assert_int_equal(again.index, got.index);
        }
    }
    assert_true(given[FILES - 1] > 2 * samples_of(FILES - 1));
}

SUITE(mix, CASE(a_new_mix_draws_as_the_first_formats_did),
      CASE(whatever_is_amended_each_epoch_has_each_sample_once),
      CASE(a_source_keeps_its_own_shuffle_wherever_it_moves),
      CASE(phases_miss_no_sample_and_draw_alike_after_a_resume_at_any_point),
      CASE(a_file_that_is_named_twice_has_two_places),
      CASE(weights_in_the_same_proportion_keep_the_start),
      CASE(other_samples_go_on_from_the_same_token_or_start_an_epoch));
