/* tokenize.c: apt-train tokenize. */
#include <omp.h>
#include <unistd.h>

#include "cli/cli.h"
#include "console/console.h"
#include "corpus/corpus.h"
#include "os/file.h"
#include "readers/text_file.h"
#include "report/say.h"
#include "sources/source.h"

struct tokenizing {
    struct tokenizer tokenizer;
    struct corpus corpus;
    struct data_progress progress;
    struct bar bar;
    struct megatron_writer writer;
    const char *path; /* of the input in hand */
    bool in_array;    /* of ids that are printed */
    bool output_failed;
};

/* printf would take longer than tokenizing. */
static void print_id(int32_t id)
{
    if (id >= 10)
        print_id(id / 10);
    putchar_unlocked('0' + id % 10);
}

static int check_printed(struct tokenizing *t, struct error *err)
{
    t->output_failed = ferror(stdout);
    return t->output_failed ? FAIL(err, NOWHERE, "cannot write to standard output") : 0;
}

static int print_ids(void *owner, struct passage passage, struct error *err)
{
    struct tokenizing *t = owner;

    for (int i = 0; i < passage.count; i++) {
        fputs_unlocked(t->in_array ? ", " : "[", stdout);
        print_id(passage.ids[i] & ~ANSWER_BIT);
        t->in_array = true;
    }
    if (passage.is_last) {
        puts(t->in_array ? "]" : "[]");
        t->in_array = false;
    }
    return check_printed(t, err);
}

/* As a row that can be trained on. */
static int print_example(void *owner, struct passage passage, struct error *err)
{
    struct tokenizing *t = owner;

    if (!passage.is_example)
        return FAIL(err, IN_FILE(t->path), "it holds documents, which have no labels; give --ids");
    for (int is_labels = 0; is_labels < 2; is_labels++) {
        fputs_unlocked(is_labels ? "], \"labels\": [" : "{\"input_ids\": [", stdout);
        for (int i = 0; i < passage.count; i++) {
            fputs_unlocked(i ? ", " : "", stdout);
            if (is_labels && !(passage.ids[i] & ANSWER_BIT))
                fputs_unlocked("-100", stdout);
            else
                print_id(passage.ids[i] & ~ANSWER_BIT);
        }
    }
    puts("]}");
    return check_printed(t, err);
}

static int write_ids(void *owner, struct passage passage, struct error *err)
{
    struct tokenizing *t = owner;

    if (passage.is_example)
        return FAIL(err, IN_FILE(t->path),
                    "its rows have answers, which Megatron's files cannot mark; name the file "
                    "itself in data.train");
    bar_advance(&t->bar, t->progress.done);
    t->output_failed =
        megatron_add(&t->writer, passage.ids, passage.count, passage.is_last, err) != 0;
    return t->output_failed ? -1 : 0;
}

static int check_arguments(const struct arguments *a, struct error *err)
{
    bool has_rows = false;

    if (!a->tokenizer)
        return FAIL(err, NOWHERE, "tokenize needs a tokenizer; give --tokenizer PATH");
    if ((a->to != NULL) + a->ids + a->labels != 1)
        return FAIL(err, NOWHERE, "tokenize needs one of --to PREFIX, --ids and --labels");
    if (a->paths.count == 0)
        return FAIL(err, NOWHERE, "tokenize needs an input; name a file of text or rows");
    if (a->to && (!*a->to || ends_with(a->to, "/")))
        return FAIL(err, IN_FILE("--to"),
                    "it takes what the names of two files start with, as in "
                    "--to data/corpus");
    EACH (path, a->paths) {
        enum data_format format = format_by_ending(path);

        has_rows |= format_has_rows(format);
        if ((format != FORMAT_AUTO && !format_is_text(format)) || ends_with(path, ".bin"))
            return FAIL(err, IN_FILE(path), "this is named as a file of ids; give text or rows");
    }
    if (a->field && !has_rows)
        return FAIL(err, IN_FILE("--field"),
                    "it has no effect, as no input is named as rows, like a.jsonl");
    return 0;
}

/* A file without a known ending is text, unless it is such as the pieces that split(1) makes of
 * JSONL. */
static int check_not_misnamed(const char *path, struct error *err)
{
    struct text_file file;
    int status = text_file_open(path, NOWHERE, FORMAT_TEXT, &file, err);

    if (status == 0 && looks_like_json(text_file_window(&file)))
        status =
            FAIL(err, IN_FILE(path),
                 "this looks like JSONL; end its name in .jsonl, or in .txt to take it as text");
    text_file_close(&file);
    return status;
}

static int check_input(struct arena *arena, const char *path, int64_t *bytes, struct error *err)
{
    int fd;

    TRY(format_refuse_folder(arena, path, NOWHERE, err));
    TRY(file_open(path, NOWHERE, &fd, bytes, err));
    close(fd);
    return format_by_ending(path) == FORMAT_AUTO ? check_not_misnamed(path, err) : 0;
}

static int fetch_inputs(struct invocation *call)
{
    struct arguments *a = &call->arguments;
    name_list named = a->paths;

    TRY(fetch_path(&call->fetcher, NEED_TOKENIZER, "--tokenizer", &a->tokenizer, &call->err));
    a->paths = (name_list){0};
    EACH (path, named)
        TRY(fetch_files(&call->fetcher, path, &a->paths, &call->err));
    return 0;
}

static int prepare(struct invocation *call, struct tokenizing *t)
{
    const struct arguments *a = &call->arguments;

    TRY(check_arguments(a, &call->err));
    TRY(fetch_inputs(call));
    t->bar.label = "tokenizing";
    EACH (path, a->paths) {
        int64_t bytes;

        TRY(check_input(call->arena, path, &bytes, &call->err));
        t->bar.total += TOKENIZING_WORK * bytes;
    }
    TRY(tokenizer_open(call->arena, a->tokenizer, IN_FILE("--tokenizer"), &t->tokenizer,
                       &call->err));
    t->corpus =
        (struct corpus){.recipe = recipe_make(call->arena, &t->tokenizer, a->field, !a->ids),
                        .threads = omp_get_max_threads(),
                        .progress = &t->progress};
    if (!a->to)
        return 0;
    t->writer = (struct megatron_writer){
        .prefix = a->to, .tokenizer = &t->tokenizer, .tokenizer_path = a->tokenizer};
    return megatron_begin(call->arena, &t->writer, &call->err);
}

static int tokenize(struct invocation *call, struct tokenizing *t)
{
    struct passage_sink sink = {.take = call->arguments.ids      ? print_ids
                                        : call->arguments.labels ? print_example
                                                                 : write_ids,
                                .owner = t};

    EACH (path, call->arguments.paths) {
        struct row_counts counts;

        t->path = path;
        TRY(corpus_read(&t->corpus, path, NOWHERE, format_by_ending(path), sink, &counts,
                        &call->err));
        if (counts.of[ROW_DOCUMENT] + tally_examples(&counts) == 0)
            say(call->comm, "warning: %s gives no tokens", path);

        name_list notices = tally_notices(call->arena, path, &counts);
        EACH (notice, notices)
            say(call->comm, "%s", notice);
    }
    bar_end();
    if (!call->arguments.to)
        return 0;
    if (t->writer.tokens == 0)
        return FAIL(&call->err, IN_FILE(t->path), "there is no text to tokenize");
    t->output_failed = true;
    TRY(megatron_commit(&t->writer, &call->err));
    say(call->comm, "wrote %" PRId64 " tokens in %" PRId64 " document%s to %s and %s",
        t->writer.tokens, t->writer.sequences, t->writer.sequences == 1 ? "" : "s",
        megatron_path(call->arena, t->writer.prefix, ".bin"),
        megatron_path(call->arena, t->writer.prefix, ".idx"));
    return 0;
}

static enum exit_status run(struct invocation *call)
{
    struct tokenizing t = {.progress.must_stop = stop_is_signalled};

    if (call->arguments.to) /* else it ends as any program in a pipe does */
        stop_catch_signals();

    bool failed = prepare(call, &t) != 0 || tokenize(call, &t) != 0;
    corpus_close(&t.corpus);
    megatron_close(&t.writer);
    if (failed && stop_is_signalled()) {
        bar_end();
        say(call->comm, "stopped by %s; nothing is written", stop_reason_text(stop_signalled()));
        return exit_status_of_stop(stop_signalled());
    }
    return !failed ? EXIT_DONE : t.output_failed ? EXIT_FAILED : EXIT_REFUSED;
}

const struct command command_tokenize = {
    .name = "tokenize",
    .options = " tokenizer to ids labels field ",
    .path = PATH_MANY,
    .run = run,
};
