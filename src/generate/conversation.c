/* conversation.c: reads messages, fits the chat into the context, and prints answers as they come.
 */
#include "generate/conversation.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "report/say.h"
#include "text/unicode.h"

#define INPUT_NAME "standard input"

struct conversation {
    struct job *job;
    struct generation generation;
    struct chat_history *history;
    int64_t context;
    bool is_typed; /* on a terminal */
    struct predictor predictor;
    token_list cached;
    int lines, answers;

    /* Of the turn in hand. */
    struct arena arena;
    struct loc loc;
    byte_list message, answer;
};

static atomic_bool is_interrupted;

static void note_interrupt(int number)
{
    (void)number;
    is_interrupted = true;
}

/* Appends it to the message, without its ending. */
static int read_line(struct conversation *c, struct error *err)
{
    int start = c->message.count;

    c->lines++;
    for (int byte; (byte = getchar()) != EOF && byte != '\n';) {
        if (c->message.count >= MOST_TEXT_BYTES)
            return FAIL(err, c->loc, "the message has over %s", format_bytes(MOST_TEXT_BYTES).text);
        bytes_add(&c->arena, &c->message, &(char){(char)byte}, 1);
    }
    if (ferror(stdin))
        return FAIL(err, NOWHERE, "cannot read the " INPUT_NAME ": %s", strerror(errno));
    if (c->message.count > start && c->message.at[c->message.count - 1] == '\r')
        c->message.count--;
    return 0;
}

/* A backslash at the end of a line stands for a line break. */
static int read_message(struct conversation *c, struct error *err)
{
    c->loc = (struct loc){INPUT_NAME, c->lines + 1};
    for (const char *marker = "> ";; marker = ". ") {
        if (c->is_typed)
            fputs(marker, stderr);
        TRY(read_line(c, err));
        if (feof(stdin) && c->is_typed)
            fputc('\n', stderr);
        if (feof(stdin) || c->message.count == 0 || c->message.at[c->message.count - 1] != '\\')
            return 0;
        c->message.at[c->message.count - 1] = '\n';
    }
}

static bool is_blank(struct document text)
{
    for (int64_t at = 0; at < text.size;)
        if (!unicode_is_space(utf8_next(text, &at)))
            return false;
    return true;
}

/* Leaves the answer room for --tokens, up to half of the context. A longer one moves the window. */
static int fit_prompt(struct conversation *c, struct document message, struct prompt *prompt,
                      struct error *err)
{
    int64_t room = c->context - MIN(c->generation.most_tokens, c->context / 2);
    int64_t most_positions = c->job->plan->graph->most_positions; /* no window moves past these */
    int forgotten = 0;

    if (most_positions)
        room = MIN(room, most_positions + 1 - c->generation.most_tokens);
    TRY(chat_history_prompt(&c->arena, c->history, message, c->loc, prompt, err));
    for (; prompt->length > room && chat_history_forget(c->history); forgotten++)
        TRY(chat_history_prompt(&c->arena, c->history, message, c->loc, prompt, err));
    if (forgotten > 0)
        say(c->job->comm,
            "note: the context of %" PRId64 " tokens is full, so the model forgets %s", c->context,
            forgotten == 1 ? "the oldest exchange"
                           : arena_printf(&c->arena, "the %d oldest exchanges", forgotten));
    if (prompt->length > c->job->dataset.spec.seq_len)
        say(c->job->comm,
            "warning: with this message the prompt has %" PRId64
            " tokens, and the model sees only the last %" PRId64,
            prompt->length, c->job->dataset.spec.seq_len);
    return 0;
}

static bool print_and_keep(void *owner, int index, struct document text, bool is_last)
{
    struct conversation *c = owner;

    (void)index, (void)is_last;
    bytes_add(&c->arena, &c->answer, text.text, text.size);
    fwrite(text.text, 1, (size_t)text.size, stdout);
    return fflush(stdout) == 0 && !is_interrupted;
}

/* A second interrupt ends the process, as a long prompt may keep the first from being seen. */
static int64_t write_answer(struct conversation *c, const struct generation *turn)
{
    struct sigaction catching = {.sa_handler = note_interrupt,
                                 .sa_flags = (int)(SA_RESTART | SA_RESETHAND)},
                     before;

    is_interrupted = false;
    sigaction(SIGINT, c->is_typed ? &catching : NULL, &before);

    int64_t written = generation_run_turn(&c->predictor, turn, c->answers++, &c->cached);
    sigaction(SIGINT, &before, NULL);
    putchar('\n');
    fflush(stdout);
    return written;
}

static int answer(struct conversation *c, struct document message, struct error *err)
{
    struct generation turn = c->generation;
    struct prompt prompt;

    TRY(fit_prompt(c, message, &prompt, err));
    turn.prompts = (prompt_list){.at = &prompt, .count = 1};
    turn.write = print_and_keep;
    turn.owner = c;
    TRY(generation_check(c->job->plan->graph, &turn, err));
    if (write_answer(c, &turn) == turn.most_tokens)
        say(c->job->comm, "note: the answer was cut at --tokens %" PRId64, turn.most_tokens);
    chat_history_add(c->history, message, text_of_bytes(c->answer));
    return 0;
}

static int take_turn(struct conversation *c, struct error *err)
{
    TRY(read_message(c, err));

    struct document message = utf8_without_mark(text_of_bytes(c->message));
    if (is_blank(message))
        return 0;

    int status = answer(c, message, err);
    if (!c->is_typed)
        return status;
    if (status != 0)
        say(c->job->comm, "warning: %s", err->message);
    fputc('\n', stderr);
    return 0;
}

int conversation_run(struct job *job, struct generation settings, struct chat_history *history,
                     int64_t context, struct error *err)
{
    struct conversation c = {.job = job,
                             .generation = settings,
                             .history = history,
                             .context = context,
                             .is_typed = isatty(STDIN_FILENO),
                             .predictor = predictor_start(job)};
    int status = 0;

    if (c.is_typed)
        say(job->comm,
            "Ctrl-C stops an answer, and Ctrl-D leaves. End a line with \\ to write on.");
    while (status == 0 && !feof(stdin) && !ferror(stdout)) {
        status = take_turn(&c, err);
        arena_free(&c.arena);
        c.message = c.answer = (byte_list){0};
    }
    if (status == 0 && c.answers == 0 && !c.is_typed)
        return FAIL(err, IN_FILE(INPUT_NAME),
                    "there is no message in it; give one on each line, or give --prompt TEXT");
    return status;
}
