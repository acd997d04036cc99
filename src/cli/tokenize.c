/* tokenize.c: apt-train tokenize. */
#include <omp.h>
#include <unistd.h>

#include "cli/cli.h"
#include "console/console.h"
#include "corpus/corpus.h"
#include "os/file.h"
#include "os/output.h"
#include "readers/text_file.h"
#include "report/say.h"
#include "sources/source.h"
#include "tokenizer/tokenizer_learn.h"

struct tokenizing {
    struct tokenizer tokenizer;
    struct corpus corpus;
    struct data_progress progress;
    struct bar bar;
    struct megatron_writer writer;
    struct learning learning;
    struct output folder; /* of the tokenizer that is learned */
    const char *path;     /* of the input in hand */
    bool in_array;        /* of ids that are printed */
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

static int count_words(void *owner, struct passage passage, struct error *err)
{
    struct tokenizing *t = owner;

    bar_advance(&t->bar, t->progress.done);
    if (learning_count(&t->learning, passage.ids, passage.count, err) != 0)
        return FAIL(err, IN_FILE(t->path), "%s", err->message);
    return 0;
}

static int check_output(const struct arguments *a, struct error *err)
{
    if (a->learn && (a->tokenizer || a->ids || a->labels))
        return FAIL(err, NOWHERE, "--learn makes a new tokenizer, and takes no %s; give --to DIR",
                    a->tokenizer ? "--tokenizer"
                    : a->ids     ? "--ids"
                                 : "--labels");
    if (a->learn)
        return a->to && *a->to ? 0 : FAIL(err, NOWHERE, "--learn needs a folder; give --to DIR");
    if (!a->tokenizer)
        return FAIL(
            err, NOWHERE,
            "tokenize needs a tokenizer; give --tokenizer PATH, or make one with --learn SIZE");
    if ((a->to != NULL) + a->ids + a->labels != 1)
        return FAIL(err, NOWHERE, "tokenize needs one of --to PREFIX, --ids and --labels");
    if (a->to && (!*a->to || ends_with(a->to, "/")))
        return FAIL(err, IN_FILE("--to"),
                    "it takes what the names of two files start with, as in "
                    "--to data/corpus");
    return 0;
}

static int check_arguments(const struct arguments *a, struct error *err)
{
    bool has_rows = false;

    TRY(check_output(a, err));
    if (a->paths.count == 0)
        return FAIL(err, NOWHERE, "tokenize needs an input; name a file of text or rows");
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

    if (a->tokenizer)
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
    t->bar.label = a->learn ? "counting words" : "tokenizing";
    EACH (path, a->paths) {
        int64_t bytes;

        TRY(check_input(call->arena, path, &bytes, &call->err));
        t->bar.total += TOKENIZING_WORK * bytes;
    }
    TRY(a->learn ? learning_splitter(call->arena, &t->tokenizer, &call->err)
                 : tokenizer_open(call->arena, a->tokenizer, IN_FILE("--tokenizer"), &t->tokenizer,
                                  &call->err));
    t->corpus =
        (struct corpus){.recipe = recipe_make(call->arena, &t->tokenizer, a->field, !a->ids),
                        .threads = omp_get_max_threads(),
                        .progress = &t->progress};
    if (!a->to)
        return 0;
    if (a->learn)
        return output_open_folder(&t->folder, a->to, &call->err);
    t->writer = (struct megatron_writer){
        .prefix = a->to, .tokenizer = &t->tokenizer, .tokenizer_path = a->tokenizer};
    return megatron_begin(call->arena, &t->writer, &call->err);
}

static int read_inputs(struct invocation *call, struct tokenizing *t)
{
    struct passage_sink sink = {.take = call->arguments.ids      ? print_ids
                                        : call->arguments.labels ? print_example
                                        : call->arguments.learn  ? count_words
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
    return 0;
}

static int finish_token_files(struct invocation *call, struct tokenizing *t)
{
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

static int write_tokenizer(struct invocation *call, struct tokenizing *t, document_list files)
{
    EACH (file, files)
        if (file.size > MOST_TEXT_BYTES)
            return FAIL(&call->err, IN_FILE("--learn"),
                        "%s would pass %s, and no run could read it; ask for fewer tokens",
                        file.name, format_bytes(MOST_TEXT_BYTES).text);
    t->output_failed = true;
    EACH (file, files)
        TRY(file_replace(output_path(&t->folder, file.name), file.text, file.size, &call->err));
    return output_publish(&t->folder, &call->err);
}

static int finish_learning(struct invocation *call, struct tokenizing *t)
{
    const struct arguments *a = &call->arguments;
    const struct word_counts *words = &t->learning.words;

    if (words->bytes == 0)
        return FAIL(&call->err, IN_FILE(t->path), "there is no text to learn from");

    /* The end token is one of the size. */
    struct learned_vocabulary learned =
        bpe_learn(call->arena, words, (int32_t)a->learn - 1, stop_is_signalled);
    int size = learned.tokens.count + 1;
    TRY(progress_check(&t->progress, &call->err));
    TRY(write_tokenizer(call, t, learned_files(call->arena, &learned)));
    if (size < a->learn)
        say(call->comm,
            "warning: the text gives only %d of the %" PRId64
            " tokens, as no pair is left to merge; give more text",
            size, a->learn);
    say(call->comm, "wrote a tokenizer of %d tokens to %s; the %s of text take %.2f bytes a token",
        size, a->to, format_bytes(words->bytes).text,
        (double)words->bytes / (double)learned.length);
    return 0;
}

static int tokenize(struct invocation *call, struct tokenizing *t)
{
    TRY(prepare(call, t));
    TRY(read_inputs(call, t));
    if (!call->arguments.to)
        return 0;
    return call->arguments.learn ? finish_learning(call, t) : finish_token_files(call, t);
}

static enum exit_status run(struct invocation *call)
{
    struct tokenizing t = {.progress.must_stop = stop_is_signalled, .learning.arena = call->arena};

    if (call->arguments.to) /* else it ends as any program in a pipe does */
        stop_catch_signals();

    bool failed = tokenize(call, &t) != 0;
    corpus_close(&t.corpus);
    megatron_close(&t.writer);
    output_close(&t.folder);
    if (failed && stop_is_signalled()) {
        bar_end();
        say(call->comm, "stopped by %s; nothing is written", stop_reason_text(stop_signalled()));
        return exit_status_of_stop(stop_signalled());
    }
    return !failed ? EXIT_DONE : t.output_failed ? EXIT_FAILED : EXIT_REFUSED;
}

const struct command command_tokenize = {
    .name = "tokenize",
    .options = " tokenizer to ids labels learn field ",
    .path = PATH_MANY,
    .run = run,
};
