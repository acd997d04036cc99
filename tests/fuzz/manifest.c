/* manifest.c: the bytes as a checkpoint's manifest. */
#include "checkpoint/manifest.h"

#include <jansson.h>
#include <stdlib.h>
#include <xxhash.h>

#include "checkpoint/checkpoint_open.h"
#include "data/mix.h"
#include "fuzz.h"

/* No mutation would get past the checksum, so it is put right. */
static void write_sealed(struct trial *t)
{
    json_t *root = json_loadb(t->data, (size_t)t->size, JSON_ALLOW_NUL, NULL);

    if (json_object_del(root, "checksum") != 0) {
        trial_write(t, "manifest.json", t->data, t->size);
        json_decref(root);
        return;
    }

    char *text = json_dumps(root, JSON_COMPACT | JSON_SORT_KEYS);
    json_object_set_new(root, "checksum",
                        json_sprintf("%016" PRIx64, XXH3_64bits(text, strlen(text))));
    json_dump_file(root, path_join(&t->arena, t->folder, "manifest.json"), 0);
    free(text);
    json_decref(root);
}

/* Any places that are read must give samples, also once the sources have changed. */
static void resume_mix(struct arena *arena, const struct manifest *manifest)
{
    int64_t consumed = manifest->progress.samples;
    struct mix wanted = {0};

    EACH (place, manifest->mix.places) {
        struct place source = {.name = place.name,
                               .weight = 1,
                               .samples = MAX(place.samples - place_index % 2, 1),
                               .span = MAX(place.span, 1)};

        PUSH(arena, source.orders, (struct epoch_order){.shuffle = true});
        PUSH(arena, wanted.places, source);
    }

    struct mix mix = mix_resume(arena, &manifest->mix, &wanted, consumed, &(name_list){0});
    assert(mix_is_sound(&mix, consumed));
    if (mix.places.count)
        mix_draw(&mix, mix_shares(arena, &mix), consumed);
}

int fuzz_one(struct trial *t)
{
    struct manifest manifest;
    struct pieces pieces;
    bool too_new;

    write_sealed(t);
    TRY(manifest_read(&t->arena, t->folder, &manifest, &too_new, &t->err));
    resume_mix(&t->arena, &manifest);
    return checkpoint_open(&t->arena, comm_alone(&t->arena), &manifest, OWN_RUN, &pieces, &t->err);
}
