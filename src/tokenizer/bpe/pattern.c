/* pattern.c: split patterns, on PCRE2. They are written for Oniguruma, but that library takes about
 * 3.5 times as long as PCRE2's JIT on the patterns of GPT-2, Llama 3 and Qwen. */
#include "tokenizer/bpe/pattern.h"

#include <ctype.h>
#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/text.h"

/* PCRE2's own \s also takes U+180E. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

/* A step is an item of the pattern that is tried, or a byte that matching moves over. PCRE2's own
 * limit counts neither bytes nor anything across searches, so it lets a quadratic pattern pass. */
enum { STEPS_PER_TEXT = 1 << 20, STEPS_PER_BYTE = 256, MOST_REPEATS = 1000 };

struct matcher {
    pcre2_code *code;
    pcre2_match_data *data;
    pcre2_match_context *context;
    int64_t steps_left, steps_per_byte;
    int64_t at, farthest; /* in the piece */
};

static pcre2_code *compile(const char *pattern, bool counts_steps, int *problem)
{
    PCRE2_SIZE offset;

    return pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                         PCRE2_UTF | PCRE2_UCP | (counts_steps ? PCRE2_AUTO_CALLOUT : 0), problem,
                         &offset, NULL);
}

static struct label explain(int problem)
{
    struct label label = {""};

    pcre2_get_error_message(problem, (PCRE2_UCHAR *)label.text, sizeof label.text);
    return label;
}

/* The length of the item at `at`, or 0 if it is none that both libraries read alike. */
static size_t item_length(const char *at, bool in_class)
{
    static const char *const groups[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};

    if (starts_with(at, "\\p{") || starts_with(at, "\\P{")) {
        size_t name = strcspn(at + 3, "}");

        return at[3 + name] && name <= 2 && strchr("LMNPSZC", at[3]) ? name + 4 : 0;
    }
    if (*at == '\\')
        return at[1] &&
                       (ispunct((uint8_t)at[1]) || strchr(in_class ? "rntfds " : "rntfdsS ", at[1]))
                   ? 2
                   : 0;
    if (in_class)
        return *at != '[' && !starts_with(at, "&&");
    for (int i = 0; i < COUNT(groups); i++)
        if (starts_with(at, groups[i]))
            return strlen(groups[i]);
    return !strchr("^$", *at) && !starts_with(at, "(?") && !starts_with(at, "(*") &&
           !starts_with(at, "}+") && !starts_with(at, "{,");
}

int pattern_translate(struct arena *arena, const char *written, struct loc loc,
                      const char **pattern, struct error *err)
{
    byte_list out = {0};
    bool in_class = false;
    int problem;

    if (strlen(written) > MOST_PATTERN_BYTES)
        return FAIL(err, loc, "the split pattern has over %d bytes", MOST_PATTERN_BYTES);
    for (const char *at = written; *at;) {
        size_t length = item_length(at, in_class);
        struct document item = {.text = at, .size = (int64_t)length};

        if (length == 0)
            return FAIL(err, loc, "the split pattern is not supported from \"%.20s\" on", at);
        if (!in_class && *at == '{' && strtol(at + 1, NULL, 10) > MOST_REPEATS)
            return FAIL(err, loc, "the split pattern requires over %d repeats at \"%.20s\"",
                        MOST_REPEATS, at);
        if (starts_with(at, "\\s"))
            item = text_of(in_class ? SPACES : "[" SPACES "]");
        else if (starts_with(at, "\\S"))
            item = text_of("[^" SPACES "]");
        in_class = *at == '[' || (in_class && *at != ']');
        bytes_add(arena, &out, item.text, item.size);
        at += length;
    }
    *pattern = text_of_bytes(out).text;

    pcre2_code *code = compile(*pattern, true, &problem);
    if (!code)
        return FAIL(err, loc, "the split pattern is malformed: %s", explain(problem).text);
    pcre2_code_free(code);
    return 0;
}

/* Counting steps slows matching, and the usual patterns take linear time on any text. */
static bool is_known_linear(struct arena *arena, const char *pattern)
{
    static const char *const usual[] = {GPT2_PATTERN, LLAMA3_PATTERN, QWEN2_PATTERN};

    for (int i = 0; i < COUNT(usual); i++) {
        const char *translated;
        struct error none;

        if (pattern_translate(arena, usual[i], NOWHERE, &translated, &none) == 0 &&
            same_text(pattern, translated))
            return true;
    }
    return same_text(pattern, DIGIT_PATTERN) || same_text(pattern, DIGIT_PATTERN "+");
}

static int count_step(pcre2_callout_block *block, void *owner)
{
    struct matcher *matcher = owner;
    int64_t at = (int64_t)block->current_position;

    if (at > matcher->farthest) {
        matcher->steps_left += matcher->steps_per_byte * (at - matcher->farthest);
        matcher->farthest = at;
    }
    matcher->steps_left -= 1 + llabs(at - matcher->at);
    matcher->at = at;
    return matcher->steps_left < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
}

struct matcher *matcher_open(struct arena *arena, const char *pattern)
{
    struct matcher *matcher = NEW(arena, struct matcher);
    int problem;

    *matcher =
        (struct matcher){.code = compile(pattern, !is_known_linear(arena, pattern), &problem),
                         .data = pcre2_match_data_create(1, NULL),
                         .context = pcre2_match_context_create(NULL),
                         .steps_per_byte = STEPS_PER_BYTE + (int64_t)strlen(pattern)};
    assert(matcher->code && matcher->data && matcher->context);
    pcre2_set_callout(matcher->context, count_step, matcher);
    pcre2_set_match_limit(matcher->context, UINT32_MAX);
    pcre2_jit_compile(matcher->code, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
    return matcher;
}

void matcher_close(struct matcher *matcher)
{
    pcre2_match_context_free(matcher->context);
    pcre2_match_data_free(matcher->data);
    pcre2_code_free(matcher->code);
}

void matcher_renew(struct matcher *matcher)
{
    matcher->steps_left = STEPS_PER_TEXT;
}

int matcher_find(struct matcher *matcher, struct document text, int64_t from, struct range *match,
                 struct error *err)
{
    if (from == 0)
        matcher->at = matcher->farthest = 0;

    int result = pcre2_match(matcher->code, (PCRE2_SPTR)text.text, (PCRE2_SIZE)text.size,
                             (PCRE2_SIZE)from, PCRE2_NO_UTF_CHECK, matcher->data, matcher->context);
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(matcher->data);

    if (result == PCRE2_ERROR_MATCHLIMIT)
        return FAIL(
            err, NOWHERE,
            "the tokenizer's split pattern backtracks too much on this text, over the limit "
            "of %" PRId64 " steps for a byte; simplify the pattern",
            matcher->steps_per_byte);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return FAIL(err, NOWHERE, "the tokenizer's split pattern fails on this text: %s",
                    explain(result).text);
    *match = result < 0 ? (struct range){text.size, text.size}
                        : (struct range){(int64_t)found[0], (int64_t)found[1]};
    return 0;
}
