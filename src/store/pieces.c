/* pieces.c: finds a tensor's pieces by name, and reads their intersections with a box. */
#include "store/pieces.h"

#include <stdlib.h>

#include "store/file_set.h"

enum { MOST_WHOLE_TENSORS = 200000, SAMPLED_BLOCKS = 16, STREAMED_ELEMENTS = 1 << 20 };

static int by_name(const void *left, const void *right)
{
    const struct stored_tensor *a = left, *b = right;
    int order = strcmp(a->name, b->name);

    return order ? order : strcmp(a->path, b->path);
}

void pieces_sort(struct pieces *pieces)
{
    if (pieces->sorted.count)
        qsort(pieces->sorted.at, (size_t)pieces->sorted.count, sizeof *pieces->sorted.at, by_name);
}

struct pieces pieces_of(const char *source, stored_list tensors)
{
    struct pieces pieces = {.source = source, .sorted = tensors};

    pieces_sort(&pieces);
    return pieces;
}

int pieces_list(struct arena *arena, const char *source, held_list files, struct pieces *pieces,
                struct error *err)
{
    stored_list tensors = {0};

    EACH (file, files)
        TRY(safetensors_list_held(arena, file, &tensors, err));
    *pieces = pieces_of(source, tensors);
    return 0;
}

static int sample_file(const struct held_file *file, uint64_t *fingerprint, struct error *err)
{
    int fd;

    TRY(held_file_open(file, &fd, err));
    return held_file_close(
        file, fd, descriptor_fingerprint(fd, file->path, SAMPLED_BLOCKS, fingerprint, err), err);
}

int pieces_open(struct arena *arena, const char *source, name_list files, struct loc named_at,
                struct pieces *pieces, struct error *err)
{
    stored_list tensors = {0};
    held_list held = {0};
    uint64_t fingerprint = 0;

    EACH (path, files) {
        struct held_file *file;

        TRY(file_hold(arena, path, named_at, &file, err));
        TRY(safetensors_list_held(arena, file, &tensors, err));
        if (tensors.count > MOST_WHOLE_TENSORS)
            return FAIL(err, IN_FILE(source), "there are over %d tensors, which is the limit",
                        MOST_WHOLE_TENSORS);
        TRY(sample_file(file, &fingerprint, err));
        PUSH(arena, held, file);
    }
    EACH (file, held) /* else some could be of one model, and some of the next */
        if (!same_stamp(path_stamp(file->path), file->stamp))
            return FAIL(err, IN_FILE(file->path),
                        "the file was replaced while the weights were being opened; try again");
    *pieces = pieces_of(source, tensors);
    pieces->fingerprint = fingerprint;
    return 0;
}

void pieces_release(const struct pieces *pieces)
{
    EACH (piece, pieces->sorted)
        if (piece.file)
            held_file_release(piece.file);
        else if (piece.tiled)
            file_set_release(piece.tiled->files);
}

/* The first place in `sorted` whose name is not before that one. */
static int place_of(const struct pieces *pieces, const char *name)
{
    int low = 0, high = pieces->sorted.count;

    while (low < high) {
        int middle = low + (high - low) / 2;

        if (strcmp(pieces->sorted.at[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool has_name(const struct pieces *pieces, int64_t place, const char *name)
{
    return place < pieces->sorted.count && same_text(pieces->sorted.at[place].name, name);
}

/* The run of `sorted` with that name. */
static struct range find(const struct pieces *pieces, const char *name)
{
    struct range found = {.begin = place_of(pieces, name)};

    for (found.end = found.begin; has_name(pieces, found.end, name);)
        found.end++;
    return found;
}

const struct stored_tensor *pieces_first(const struct pieces *pieces, const char *name)
{
    int place = place_of(pieces, name);

    return has_name(pieces, place, name) ? &pieces->sorted.at[place] : NULL;
}

bool pieces_is_first(const struct pieces *pieces, int place)
{
    return place == 0 || !has_name(pieces, place - 1, pieces->sorted.at[place].name);
}

void pieces_copy(struct arena *arena, const struct pieces *pieces, const char *name,
                 const char *new_name, stored_list *tensors)
{
    struct range found = find(pieces, name);

    for (int64_t i = found.begin; i < found.end; i++) {
        PUSH(arena, *tensors, pieces->sorted.at[i]);
        tensors->at[tensors->count - 1].name = new_name;
    }
}

bool pieces_extent(const struct pieces *pieces, const char *name, struct box *whole)
{
    struct range found = find(pieces, name);

    *whole = (struct box){0};
    for (int64_t i = found.begin; i < found.end; i++) {
        const struct box *box = &pieces->sorted.at[i].box;

        whole->ndims = box->ndims;
        for (int d = 0; d < box->ndims; d++)
            whole->at[d].end = MAX(whole->at[d].end, box->at[d].end);
    }
    return range_size(found) > 0;
}

static int not_covered(const struct pieces *pieces, const char *name, struct error *err)
{
    return FAIL(err, IN_FILE(pieces->source), "the pieces of %s do not cover it exactly", name);
}

int pieces_check_whole(const struct pieces *pieces, struct error *err)
{
    for (int i = 0; i < pieces->sorted.count;) {
        const char *name = pieces->sorted.at[i].name;
        int64_t stored = 0, spanned = 1;
        struct box whole;

        pieces_extent(pieces, name, &whole);
        for (int d = 0; d < whole.ndims; d++)
            if (!checked_mul(spanned, whole.at[d].end, &spanned))
                return not_covered(pieces, name, err);
        for (; has_name(pieces, i, name); i++)
            stored += box_count(&pieces->sorted.at[i].box);
        if (stored != spanned)
            return not_covered(pieces, name, err);
    }
    return 0;
}

/* A box that is being read. */
struct reading {
    const struct box *box;
    float *data;
    int64_t covered; /* elements so far */
};

/* What the piece has of the box, which is something. */
static int read_part(const struct stored_tensor *piece, struct reading *r, struct error *err)
{
    struct box part = box_intersect(r->box, &piece->box);
    int fd;

    r->covered += box_count(&part);
    if (piece->drawn) {
        for (struct box_walk walk = box_walk_start(&part, &piece->box, r->box);
             box_walk_next(&walk);)
            drawn_elements(piece->drawn, piece->name, walk.offset[0], walk.length,
                           r->data + walk.offset[1]);
        return 0;
    }
    if (stored_is_integer(piece))
        return FAIL(err, IN_FILE(piece->path), "%s holds integers; weights are reals", piece->name);
    TRY(held_file_open(piece->file, &fd, err));
    return held_file_close(piece->file, fd,
                           safetensors_read(fd, piece, &part, r->box, r->data, err), err);
}

static int read_tiles(const struct tiled_tensor *tensor, struct reading *r, struct error *err)
{
    EACH (stripe, tensor->tiling->stripes) {
        struct range places = stripe_places(&stripe, r->box);

        for (int64_t place = places.begin; place < places.end; place++) {
            struct tile tile = stripe_tile(&stripe, place);
            const struct stored_tensor *piece;

            TRY(file_set_find(tensor->files, (int)tile.file, tensor->name, &tile.box, &piece, err));
            TRY(read_part(piece, r, err));
        }
    }
    return 0;
}

int pieces_read(const struct pieces *pieces, const char *name, const struct box *box, float *data,
                struct error *err)
{
    struct range found = find(pieces, name);
    struct reading r = {.box = box, .data = data};

    for (int64_t i = found.begin; i < found.end; i++) {
        const struct stored_tensor *piece = &pieces->sorted.at[i];
        struct box part = box_intersect(box, &piece->box);

        if (piece->box.ndims == box->ndims && box_count(&part) > 0)
            TRY(piece->tiled ? read_tiles(piece->tiled, &r, err) : read_part(piece, &r, err));
    }
    return r.covered == box_count(box) ? 0 : not_covered(pieces, name, err);
}

int pieces_stream(const struct pieces *pieces, const char *name, element_taker *take, void *owner,
                  struct error *err)
{
    struct arena scratch = {0};
    struct box box;
    int status = 0;

    if (!pieces_extent(pieces, name, &box))
        return not_covered(pieces, name, err);

    int64_t rows = box.ndims ? box.at[0].end : 1, width = rows ? box_count(&box) / rows : 0;
    if (width == 0)
        return 0;

    int64_t at_once = MIN(ceil_div(STREAMED_ELEMENTS, width), rows);
    float *data = NEW_ARRAY(&scratch, float, (at_once * width));
    for (int64_t first = 0; first < rows && status == 0; first += at_once) {
        box.at[0] = (struct range){first, MIN(first + at_once, rows)};
        status = pieces_read(pieces, name, &box, data, err);
        if (status == 0)
            status = take(owner, data, box_count(&box), err);
    }
    arena_free(&scratch);
    return status;
}
