/* weights.c: each rank reads or draws only its own boxes. */
#include "weights/weights.h"

#include <math.h>

#include "backend/host_view.h"
#include "weights/hf_folder.h"

enum { BLOCK_ELEMENTS = 1 << 20 };

/* The rows that the pieces have of the parameter; 0 if they lack it. */
static int64_t stored_row_count(const struct pieces *pieces, const struct parameter *parameter)
{
    struct box found;

    return pieces_extent(pieces, parameter->name, &found) ? found.at[0].end : 0;
}

struct range weights_new_tokens(const struct graph *graph, const struct pieces *pieces)
{
    EACH (parameter, graph->parameters) {
        if (!parameter->has_token_rows)
            continue;

        struct range added = {stored_row_count(pieces, parameter), parameter->master->shape.dim[0]};
        return added.begin > 0 && range_size(added) > 0 ? added : (struct range){0};
    }
    return (struct range){0};
}

/* Each table of the vocabulary must lack just `new_rows` rows. */
static int check_shapes(const struct graph *graph, const struct pieces *pieces, int64_t new_rows,
                        struct error *err)
{
    EACH (parameter, graph->parameters) {
        struct box whole = shape_bind(&parameter->master->shape, (struct binding){0});
        struct box wanted = whole, found;

        wanted.at[0].end -= parameter->has_token_rows ? new_rows : 0;
        if (!pieces_extent(pieces, parameter->name, &found))
            return FAIL(err, IN_FILE(pieces->source),
                        "there is no tensor %s, which the model needs; these are another model's "
                        "weights, or have other names, such as %s",
                        parameter->name, pieces->sorted.count ? pieces->sorted.at[0].name : "none");
        if (!box_equal(&wanted, &found))
            return FAIL(err, IN_FILE(pieces->source),
                        "%s is %s here and %s in the model%s; set the model's vars to match",
                        parameter->name, box_format(&found).text, box_format(&whole).text,
                        box_equal(&whole, &found) ? ", whose other tables would grow" : "");
    }
    EACH (piece, pieces->sorted)
        if (is_parameter_name(piece.name) && !graph_find_parameter(graph, piece.name))
            return FAIL(err, IN_FILE(pieces->source),
                        "the model has no parameter %s, so that tensor would be lost; set the "
                        "model's vars to match",
                        piece.name);
    return 0;
}

int weights_check_shapes(const struct graph *graph, const struct pieces *pieces, struct error *err)
{
    return check_shapes(graph, pieces, 0, err);
}

/* The mean over the box's rows. Each column is summed in the order of the rows, so a rank gets the
 * same bits whichever columns it holds. */
static int read_mean_row(struct arena *scratch, const struct pieces *pieces, const char *name,
                         struct box box, float *mean, struct error *err)
{
    int64_t rows = box.at[0].end, width = box.ndims > 1 ? range_size(box.at[1]) : 1;
    int64_t block_rows = MIN(rows, ceil_div(BLOCK_ELEMENTS, width));
    float *block = NEW_ARRAY(scratch, float, (block_rows * width));
    double *sums = NEW_ARRAY(scratch, double, width);

    for (int64_t first = 0; first < rows; first += block_rows) {
        box.at[0] = (struct range){first, MIN(first + block_rows, rows)};
        TRY(weight_read(pieces, name, &box, block, err));
        for (int64_t row = 0; row < range_size(box.at[0]); row++)
            for (int64_t i = 0; i < width; i++)
                sums[i] += block[row * width + i];
    }
    for (int64_t i = 0; i < width; i++)
        mean[i] = (float)(sums[i] / (double)rows);
    return 0;
}

/* Rows past the stored ones start as their mean. */
static int read_growing(const struct pieces *pieces, const struct parameter *parameter,
                        const struct box *box, float *data, struct error *err)
{
    struct box old = *box;

    old.at[0] = (struct range){0, stored_row_count(pieces, parameter)};

    struct box kept = box_intersect(box, &old);
    int64_t first_new = box_count(&kept), count = box_count(box);
    if (first_new > 0)
        TRY(weight_read(pieces, parameter->name, &kept, data, err));
    if (first_new == count)
        return 0;

    struct arena scratch = {0};
    int status = read_mean_row(&scratch, pieces, parameter->name, old, data + first_new, err);
    int64_t width = count / range_size(box->at[0]);
    for (int64_t i = first_new + width; i < count; i++)
        data[i] = data[i - width];
    arena_free(&scratch);
    return status;
}

/* Where the values come from: the pieces, or without them the seed. */
struct filler {
    const struct executor *executor;
    const struct pieces *pieces;
    int64_t seed;
    int threads;
    struct originals *originals;
};

struct distribution weights_distribution(const struct graph *graph,
                                         const struct parameter *parameter, int64_t seed)
{
    return (struct distribution){.seed = seed,
                                 .mean = parameter->init_mean,
                                 .deviation = parameter->init_deviation,
                                 .bound = parameter->init_bound,
                                 .is_portable = graph->is_exact};
}

static void draw(const struct filler *f, const struct parameter *parameter, const struct box *box,
                 float *data)
{
    struct distribution from = weights_distribution(f->executor->plan->graph, parameter, f->seed);
    struct tensor piece = {.box = *box, .shape = &parameter->master->shape};
    int64_t width = tensor_width(&piece), rows = tensor_rows(&piece);
    const struct call whole = {0};

#pragma omp parallel for num_threads(f->threads)
    for (int64_t row = 0; row < rows; row++)
        drawn_elements(&from, parameter->name, batch_index_of_row(&whole, &piece, row), width,
                       data + row * width);
}

static int fill_floats(const struct filler *f, const struct parameter *parameter,
                       const struct box *box, float *data, struct error *err)
{
    if (f->pieces && parameter->has_token_rows)
        return read_growing(f->pieces, parameter, box, data, err);
    if (f->pieces)
        return weight_read(f->pieces, parameter->name, box, data, err);
    draw(f, parameter, box, data);
    return 0;
}

/* Each of these two is false if a value cannot be kept. */
static bool store_quantized(const struct parameter *parameter, const float *x, int64_t width,
                            const struct tensor *piece, int64_t row)
{
    for (int64_t i = 0; i < width; i++)
        if (!isfinite(x[i]))
            return false;
    quantize_row(parameter->storage, x, width, (uint32_t *)piece->data + row * piece->pitch);
    return true;
}

static bool store_rounded(const float *x, int64_t width, const struct tensor *piece, int64_t row)
{
    bool is_finite = true;

    for (int64_t i = 0; i < width; i++) {
        element_set(piece->data, piece->dtype, row * width + i, x[i]);
        is_finite &= isfinite(element_get(piece->data, piece->dtype, row * width + i)) != 0;
    }
    return is_finite;
}

/* `floats` holds the block, which is some of the piece's rows. */
static int store_rows(const struct filler *f, const struct parameter *parameter,
                      const float *floats, const struct box *block, const struct tensor *piece,
                      struct error *err)
{
    int64_t width = block->ndims > 1 ? range_size(block->at[block->ndims - 1]) : 1;
    int64_t rows = box_count(block) / width;
    int64_t first = (block->at[0].begin - piece->box.at[0].begin) * rows / range_size(block->at[0]);
    int is_kept = true;

#pragma omp parallel for num_threads(f->executor->transfers.backend->threads) reduction(& : is_kept)
    for (int64_t i = 0; i < rows; i++)
        is_kept &= parameter->blocks
                       ? store_quantized(parameter, floats + i * width, width, piece, first + i)
                       : store_rounded(floats + i * width, width, piece, first + i);
    if (is_kept)
        return 0;
    return FAIL(err, NOWHERE,
                "%s has a value that %s cannot hold; use bf16, if the weights are sound",
                parameter->name,
                parameter->blocks ? storage_name(parameter->storage) : dtype_name(piece->dtype));
}

/* The part of the parameter that a piece of its blocks is made from. */
static struct box quantized_box(const struct parameter *parameter, struct box blocks)
{
    int64_t words = block_words(parameter->storage);
    struct range *columns = &blocks.at[blocks.ndims - 1];

    *columns = (struct range){
        columns->begin / words * BLOCK_COLUMNS,
        MIN(columns->end / words * BLOCK_COLUMNS, shape_width(&parameter->master->shape))};
    return blocks;
}

/* A block of rows at a time, so that the piece never exists in fp32. */
static int fill_narrow(struct arena *scratch, const struct filler *f,
                       const struct parameter *parameter, const struct tensor *piece,
                       struct error *err)
{
    const struct executor *executor = f->executor;
    struct box owned =
        plan_owned_piece(executor->plan, executor->memplan->coords, parameter->master);
    struct box block = parameter->blocks ? quantized_box(parameter, piece->box) : piece->box;
    struct range rows = block.at[0];
    int64_t width = box_count(&block) / range_size(rows);
    int64_t block_rows = MIN(range_size(rows), ceil_div(BLOCK_ELEMENTS, width));
    float *floats = NEW_ARRAY(scratch, float, (block_rows * width));

    for (int64_t first = rows.begin; first < rows.end; first += block_rows) {
        block.at[0] = (struct range){first, MIN(first + block_rows, rows.end)};
        TRY(fill_floats(f, parameter, &block, floats, err));
        TRY(store_rows(f, parameter, floats, &block, piece, err));

        struct box saved = box_intersect(&block, &owned);
        for (struct box_walk walk = box_walk_start(&saved, &block, &block); box_walk_next(&walk);)
            TRY(originals_add(f->originals, parameter, floats + walk.offset[0], walk.length, err));
    }
    return 0;
}

static int fill_parameters(const struct filler *f, struct error *err)
{
    EACH (parameter, f->executor->plan->graph->parameters) {
        struct tensor piece =
            executor_tensor(f->executor, parameter->blocks ? parameter->blocks : parameter->master);

        if (tensor_count(&piece) == 0)
            continue;

        struct arena scratch = {0};
        struct host_view view =
            view_for_writing(f->executor->transfers.backend, piece.data, tensor_bytes(&piece));

        piece.data = view.data;

        int status = piece.dtype == DTYPE_F32
                         ? fill_floats(f, parameter, &piece.box, piece.data, err)
                         : fill_narrow(&scratch, f, parameter, &piece, err);
        view_close(&view);
        arena_free(&scratch);
        TRY(status);
    }
    return 0;
}

/* Rank 0 saves what the model only carries. An adapter's checkpoints leave that to its base. */
static bool saves_carried(const struct executor *executor)
{
    EACH (parameter, executor->plan->graph->parameters)
        if (parameter->owner->adapts)
            return false;
    return executor->memplan->coords.rank == 0;
}

int weights_load(const struct executor *executor, const struct pieces *pieces,
                 struct originals *originals, struct error *err)
{
    const struct graph *graph = executor->plan->graph;
    struct filler filler = {.executor = executor, .pieces = pieces, .originals = originals};

    TRY(check_shapes(graph, pieces, range_size(weights_new_tokens(graph, pieces)), err));
    TRY(fill_parameters(&filler, err));
    return saves_carried(executor) ? originals_carry(originals, pieces, err) : 0;
}

int weights_initialise(const struct executor *executor, int64_t seed, int threads,
                       struct originals *originals, struct error *err)
{
    struct filler filler = {
        .executor = executor, .seed = seed, .threads = threads, .originals = originals};

    return fill_parameters(&filler, err);
}
