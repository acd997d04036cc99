/* test_rows.c: rows of every shape, and the answers of chats under every kind of template. */
#include <stdlib.h>

#include "os/file.h"
#include "rows/row.h"
#include "tokenizer/tokenizer_files.h"
#include "unit/unit.h"

/* JSON is written here with single quotes, and ` for a quote within a string. */
static const char *requoted(struct fixture *f, const char *text)
{
    byte_list json = {0};

    for (; *text; text++)
        bytes_add(&f->arena, &json,
                  *text == '\''  ? "\""
                  : *text == '`' ? "\\\""
                                 : text,
                  1 + (*text == '`'));
    return json.at;
}

/* Bytes with a few merges. It starts each text with <s>, and has these further special tokens. */
static struct recipe *recipe_with(struct fixture *f, const char *template)
{
    static const char *const specials[] = {"<s>",     "<t>",      "<e>",    "<pause>",
                                           "<think>", "</think>", "<call>", "</call>"};
    const char *source = getenv("SOURCE") ? getenv("SOURCE") : ".";
    struct tokenizer *tokenizer = NEW(&f->arena, struct tokenizer);
    document_list added = {0};

    for (int i = 0; i < COUNT(specials); i++)
        PUSH(&f->arena, added, text_of(specials[i]));
    assert_false(tokenizer_open(&f->arena, path_join(&f->arena, source, "tests/cases/tokenizer"),
                                NOWHERE, tokenizer, &f->err) ||
                 tokenizer_add_tokens(&f->arena, tokenizer, added, &f->err));
    tokenizer_set_template(&f->arena, tokenizer, text_of(template));

    struct bpe *bpe = arena_copy(&f->arena, tokenizer->bpe, 1, sizeof *bpe);
    bpe->begin = tokenizer_added_id(tokenizer, text_of("<s>"));
    PUSH(&f->arena, bpe->before, bpe->begin);
    tokenizer->bpe = bpe;

    struct recipe recipe = recipe_make(&f->arena, tokenizer, NULL, true);
    return arena_copy(&f->arena, &recipe, 1, sizeof recipe);
}

/* The row's text with its targets in brackets, " | " between a pair's sides, and then " !" and a
 * word for each remark. */
static char *encoded(struct fixture *f, const struct recipe *recipe, const char *row)
{
    static const char *const words[REMARKS] = {
        "reasoning",  "call",   "tool",  "text", "unmarked", "unended", "doubled",
        "null",       "bad",    "shape", "key",  "mask",     "role",    "unused",
        "unprompted", "prompt", "alike", "long", "question"};
    struct encoder encoder = {.tokenizer = recipe->tokenizer};
    struct decoder decoder = {.tokenizer = recipe->tokenizer};
    struct row_outcome outcome;
    token_list ids = {0};
    char *text = "";
    int status =
        row_encode(&f->arena, recipe, &encoder, text_of(requoted(f, row)), &ids, &outcome, &f->err);

    encoder_close(&encoder);
    for (int i = 0; status == 0 && i < ids.count; i++) {
        bool counts = ids.at[i] & ANSWER_BIT;

        text = arena_printf(
            &f->arena, "%s%s%s%s%s", text, i > 0 && i == outcome.chosen_ids ? " | " : "",
            counts && !(i > 0 && ids.at[i - 1] & ANSWER_BIT) ? "⟦" : "",
            decoder_next(&f->arena, &decoder, ids.at[i] & ~ANSWER_BIT).text,
            counts && !(i + 1 < ids.count && ids.at[i + 1] & ANSWER_BIT) ? "⟧" : "");
    }
    for (int i = 0; i < REMARKS; i++)
        if (outcome.remarks >> i & 1)
            text = arena_printf(&f->arena, "%s !%s", text, words[i]);
    return status ? NULL : text;
}

#define EACH_MESSAGE(body) "{% for m in messages %}" body "{% endfor %}"
#define PROMPT(text) "{% if add_generation_prompt %}" text "{% endif %}"
#define HEAD "<t>{{ m.role[0] }}:"
#define CALLS                                                                                 \
    "{% for c in m.tool_calls %}<call>{{ c.function.name }}{{ c.function.arguments | tojson " \
    "}}</call>{% endfor %}"
#define PLAIN EACH_MESSAGE(HEAD "{{ m.content }}<e>;") PROMPT("<t>a:")
#define WITH_TOOLS                                                                       \
    "{{ tools | tojson if tools is not none }}" EACH_MESSAGE(                            \
        HEAD "{{ m.content }}" CALLS "{{ '<pause>' if 'tool_calls' in m else '<e>' }};") \
        PROMPT("<t>a:")

#define SAYS(role, text) "{'role': '" role "', 'content': '" text "'}"
#define Q SAYS("user", "q")
#define A(text) SAYS("assistant", text)
#define CHAT(messages) "{'messages': [" messages "]}"
#define CALLING(arguments)                                                              \
    "{'role': 'assistant', 'content': null, 'tool_calls': [{'function': {'name': 'f', " \
    "'arguments': " arguments "}}]}"

struct chat_case {
    const char *template, *row, *expected;
};

static void assert_cases(struct fixture *f, const struct chat_case *cases, int count)
{
    for (int i = 0; i < count; i++)
        assert_string_equal(MUST(encoded(f, recipe_with(f, cases[i].template), cases[i].row)),
                            cases[i].expected);
}

TEST(rows_answers_are_found_by_origin)
{
    static const char thinking[] = EACH_MESSAGE(
        HEAD "{{ '<think>.' if loop.last and m.role == 'assistant' }}{{ m.content }}<e>")
        PROMPT("<t>a:<think>.");
    static const struct chat_case cases[] = {
        {.template = PLAIN,
         .row = CHAT(Q "," A("x") "," Q "," A("<e>y")),
         .expected = "<t>u:q<e>;<t>a:⟦x<e>⟧;<t>u:q<e>;<t>a:⟦<e>y<e>⟧;"},
        {.template = PLAIN,
         .row = CHAT(Q "," A("x") "," A("y")),
         .expected = "<t>u:q<e>;<t>a:⟦x<e>⟧;<t>a:⟦y<e>⟧;"},
        {.template = PLAIN,
         .row = CHAT(A("x") "," SAYS("judge", "j") "," A("")),
         .expected = "<t>a:x<e>;<t>j:j<e>;<t>a:⟦<e>⟧;"},
        {.template = PLAIN,
         .row = CHAT(Q ", {'role': 'assistant', 'content': 'x', 'weight': 0}"),
         .expected = ""},
        {.template = PLAIN,
         .row = "{'prompt': [" Q "," A("x") "," Q "], 'completion': [" A("y") "]}",
         .expected = "<t>u:q<e>;<t>a:x<e>;<t>u:q<e>;<t>a:⟦y<e>⟧;"},
        /* What an answer starts with is its own, though the prompt starts the same. */
        {.template = thinking,
         .row = CHAT(Q "," A("") "," Q "," A("<think>.x") "," Q "," A("y")),
         .expected = "<t>u:q<e><t>a:⟦<e>⟧<t>u:q<e><t>a:⟦<think>.x<e>⟧<t>u:q<e><t>a:<think>.⟦y<e>⟧"},
        {.template =
             EACH_MESSAGE(HEAD "{{ '<tool>' if loop.last and loop.index > 1 }}{{ m.content }}<e>")
                 PROMPT("<t>a:<then>"),
         .row = CHAT(Q "," A("x")),
         .expected = "<t>u:q<e><t>a:⟦<tool>x<e>⟧"},
        /* The prompt depends on the row's settings, comes within the loop, or is the question's. */
        {.template = EACH_MESSAGE(HEAD "{{ '-' if m.role == 'assistant' }}{{ m.content }}<e>")
             PROMPT("<t>a:{{ '-' if terse }}"),
         .row = "{'chat_template_kwargs': {'terse': true}, 'messages': [" Q "," A("x") "]}",
         .expected = "<t>u:q<e><t>a:-⟦x<e>⟧"},
        {.template = EACH_MESSAGE(
             HEAD "{{ m.content }}<e>{{ '<t>a:' if loop.last and add_generation_prompt }}"),
         .row = CHAT(Q "," A("x")),
         .expected = "<t>u:q<e><t>a:⟦x<e>⟧"},
        {.template = EACH_MESSAGE(
             "{{ '[' ~ m.content ~ ' ]' if m.role == 'user' else ' ' ~ m.content ~ eos_token }}"),
         .row = CHAT(Q "," A("x")),
         .expected = "[q ]⟦ x<|endoftext|>⟧"},
    };

    assert_cases(f, cases, COUNT(cases));
}

TEST(rows_answers_end_where_their_turns_do)
{
    static const struct chat_case cases[] = {
        /* A call has an ending of its own; an ending comes with the next turn; there is none. */
        {.template = WITH_TOOLS,
         .row = CHAT(Q "," CALLING("{}") "," SAYS("tool", "r") "," A("x")),
         .expected = "<t>u:q<e>;<t>a:⟦<call>f{}</call><pause>⟧;<t>t:r<e>;<t>a:⟦x<e>⟧;"},
        {.template = EACH_MESSAGE("{{ '<e>' if not loop.first }}" HEAD "{{ m.content }}")
             PROMPT("<e><t>a:"),
         .row = CHAT(Q "," A("x") "," Q),
         .expected = "<t>u:q<e><t>a:⟦x<e>⟧<t>u:q"},
        {.template = EACH_MESSAGE("<e>" HEAD "{{ m.content }}") "<e>" PROMPT("<t>a:"),
         .row = CHAT(Q "," A("x")),
         .expected = "<e><t>u:q<e><t>a:⟦x<e>⟧"},
        {.template = EACH_MESSAGE(HEAD "{{ m.content }};") PROMPT("<t>a:"),
         .row = CHAT(Q "," A("x") "," Q),
         .expected = "<t>u:q;<t>a:⟦x;⟧<t>u:q; !unended"},
        /* As in DialoGPT's, nothing but their ending stands between the turns. */
        {.template = EACH_MESSAGE("{{ m.content }}<e>"),
         .row = CHAT(Q "," A("") "," Q "," A("x")),
         .expected = "q<e>⟦<e>⟧q<e>⟦x<e>⟧"},
        /* One token has a byte of the question and a byte of the answer. */
        {.template = EACH_MESSAGE("{{ m.content }}") "{{ eos_token }}",
         .row = CHAT(SAYS("user", "b") "," A("cx")),
         .expected = "bc⟦x<|endoftext|>⟧"},
        /* Another message is written within the answer, and the answer's loop within another's. */
        {.template = "{% for m in messages if m.role != 'tool' %}" HEAD
                     "{{ m.content }}{% if loop.last %}{% for r in messages[2:] %}({{ r.content "
                     "}}){% endfor "
                     "%}{% endif %}<e>{% endfor %}" PROMPT("<t>a:"),
         .row = CHAT(Q "," A("x") "," SAYS("tool", "r")),
         .expected = "<t>u:q<e><t>a:⟦x⟧(r)⟦<e>⟧"},
        {.template = EACH_MESSAGE(
             HEAD "{{ m.content }}{% for k in messages if m.role == 'tool' and k.role == "
                  "'assistant' %}#{% endfor %}<e>") PROMPT("<t>a:"),
         .row = CHAT(Q "," A("x") "," SAYS("tool", "r")),
         .expected = "<t>u:q<e><t>a:⟦x<e>⟧<t>t:r#<e>"},
        {.template = EACH_MESSAGE(
             HEAD "{% if loop.last %}{% generation %}{{ m.content }}{% endgeneration %}{% "
                  "else %}{{ m.content }}{% endif %}<e>") PROMPT("<t>a:"),
         .row = CHAT(Q "," A("x") "," Q "," A("y")),
         .expected = "<t>u:q<e><t>a:x<e><t>u:q<e><t>a:⟦y<e>⟧ !unmarked"},
    };

    assert_cases(f, cases, COUNT(cases));
}

TEST(rows_omissions_are_told)
{
    static const char cutting[] =
        EACH_MESSAGE(HEAD "{{ m.content.split('</think>')[-1].replace('<think>', '') | trim }}<e>")
            PROMPT("<t>a:");
    static const struct chat_case cases[] = {
        {.template = cutting,
         .row = CHAT(Q "," A("<think>so</think> x")),
         .expected = "<t>u:q<e><t>a:⟦x<e>⟧ !reasoning"},
        {.template = cutting,
         .row = CHAT(Q "," A("<think> </think> x ")),
         .expected = "<t>u:q<e><t>a:⟦x<e>⟧"},
        {.template = PLAIN,
         .row = CHAT(Q ", {'role': 'assistant', 'content': 'x', 'thinking': 'so'}"),
         .expected = "<t>u:q<e>;<t>a:⟦x<e>⟧; !reasoning"},
        {.template = EACH_MESSAGE("{{ m.reasoning_content }}{{ m.content }}<e>"),
         .row = CHAT(Q ", {'role': 'assistant', 'reasoning': 'so'}"),
         .expected = "q<e>⟦so<e>⟧"},
        {.template = PLAIN,
         .row = "{'tools': [{'name': 'f'}], 'messages': [" Q "," CALLING("{}") "]}",
         .expected = "<t>u:q<e>;<t>a:⟦<e>⟧; !call !tool"},
        {.template =
             EACH_MESSAGE("{{ m.content }}{{ m.tool_calls[0].function.name if m.tool_calls }}<e>"),
         .row = CHAT(Q "," CALLING("{'n': 1}")),
         .expected = "q<e>⟦f<e>⟧ !call"},
        /* As SmolLM2's, it shows no calls, and stops at a message without content. */
        {.template = EACH_MESSAGE("{{ m.content + '<e>' }}"),
         .row = CHAT(Q "," CALLING("{}")),
         .expected = "q<e>⟦<e>⟧ !call"},
        {.template = EACH_MESSAGE("{{ m.content if m.role != 'system' }}<e>"),
         .row = CHAT(SAYS("system", "s") "," Q "," A("x")),
         .expected = "<e>q<e>⟦x<e>⟧ !text"},
    };

    assert_cases(f, cases, COUNT(cases));
}

TEST(rows_are_read_as_their_writers_meant)
{
#define PARTS "[{'type': 'text', 'text': 'x', 'image': null}, {'type': 'text', 'text': 'y'}]"
    static const struct chat_case cases[] = {
        {.template = WITH_TOOLS,
         .row = "{'tools': '[{`name`: `f`, `d`: null}]', 'messages': [" Q
                "," CALLING("'{`n`: 1}'") "]}",
         .expected =
             "[{\"name\": \"f\", \"d\": null}]<t>u:q<e>;<t>a:⟦<call>f{\"n\": 1}</call><pause>⟧;"},
        {.template = WITH_TOOLS,
         .row = "{'tools': [], 'score': NaN, 'messages': [" Q
                ", {'role': 'assistant', 'content': 7, 'tool_calls': []}]}",
         .expected = "<t>u:q<e>;<t>a:⟦7<e>⟧;"},
        {.template = WITH_TOOLS,
         .row = CHAT(
             Q "," CALLING("{'a': 12345678901234567890123, 'b': 1, 'c': null, 'd': -Infinity}")),
         .expected = "<t>u:q<e>;<t>a:⟦<call>f{\"a\": 12345678901234567890123, \"b\": 1, \"d\": "
                     "-Infinity}</call><pause>⟧; !null"},
        /* This template shows calls only if content is none, and adds their arguments to a string.
         */
        {.template = EACH_MESSAGE(
             "{{ 'f' + m.tool_calls[0].function.arguments + m.tool_calls[0].function.name "
             "if m.content is none else m.content }}<e>"),
         .row = CHAT(Q "," CALLING("{'n': 1}")),
         .expected = "q<e>⟦f{\"n\": 1}f<e>⟧"},
        {.template = PLAIN,
         .row = CHAT(Q ", {'role': 'assistant', 'content': " PARTS "}"),
         .expected = "<t>u:q<e>;<t>a:⟦xy<e>⟧;"},
        {.template = EACH_MESSAGE(
             "{{ m.content if m.content is string else m.content | join('+', 'text') }}<e>"),
         .row = CHAT(Q ", {'role': 'assistant', 'content': " PARTS "}"),
         .expected = "q<e>⟦x+y<e>⟧"},
        {.template = PLAIN,
         .row = "{'instruction': 'i', 'input': '', 'output': 'x', 'system': null}",
         .expected = "<t>u:i<e>;<t>a:⟦x<e>⟧;"},
        {.template = PLAIN,
         .row =
             "{'instruction': 'i', 'input': 'n', 'output': 'x', 'system': 's', 'history': '[[`q`, "
             "`y`]]'}",
         .expected = "<t>s:s<e>;<t>u:q<e>;<t>a:⟦y<e>⟧;<t>u:i\nn<e>;<t>a:⟦x<e>⟧;"},
        {.template = PLAIN, .row = "{'instruction': 'i', 'output': NaN}", .expected = ""},
        {.template = WITH_TOOLS,
         .row = "{'conversations': [{'from': 'human', 'value': 'q'}, {'from': 'function_call', "
                "'value': "
                "'{`name`: `f`}'}, {'from': 'observation', 'value': 'r'}, {'from': 'gpt', 'value': "
                "'x'}]}",
         .expected = "<t>u:q<e>;<t>a:⟦<call>f{}</call><pause>⟧;<t>t:r<e>;<t>a:⟦x<e>⟧;"},
        {.template = PLAIN,
         .row = "{'messages': '[{`role`: `user`, `content`: `q`}, {`role`: `assistant`, `content`: "
                "`x`}]'}",
         .expected = "<t>u:q<e>;<t>a:⟦x<e>⟧;"},
        {.template = PLAIN,
         .row = "{'text': 't', 'instruction': 'i', 'output': 'x'}",
         .expected = "<s>t<|endoftext|> !shape"},
        {.template = PLAIN,
         .row = "{'prompt': 'p', 'completion': 'x', 'label': false}",
         .expected = " !bad"},
        {.template = PLAIN,
         .row = "{'prompt': 'p', 'completion': 'x', 'label': true}",
         .expected = "<s>p⟦x<|endoftext|>⟧"},
        {.template = PLAIN, .row = "{'input_ids': [120, 121, 122]}", .expected = "x⟦yz⟧"},
        {.template = PLAIN,
         .row = "{'input_ids': [0, 119, 120, 121, 122, 0], 'labels': [0, 119, -100, 121, 122, 0], "
                "'attention_mask': [0, 1, 1, 1, 1, 0], 'completion_mask': [1, 1, 1, 1, 0, 1]}",
         .expected = "wx⟦y⟧z"},
        {.template = PLAIN,
         .row = "{'input_ids': [120, 121], 'labels': [120, -100]}",
         .expected = ""},
    };

    assert_cases(f, cases, COUNT(cases));
}

TEST(rows_follow_other_trainers_masks_or_say_that_they_do_not)
{
#define FLAGGED(role, flag) "{'role': '" role "', 'content': 'x', " flag "}"
#define SECOND_COUNTS(flag)                                       \
    {                                                             \
        PLAIN, CHAT(Q "," FLAGGED("assistant", flag) "," A("y")), \
            "<t>u:q<e>;<t>a:x<e>;<t>a:⟦y<e>⟧;"                \
    }
    static const struct chat_case cases[] = {
        SECOND_COUNTS("'train': false"),
        SECOND_COUNTS("'training': false"),
        SECOND_COUNTS("'loss': false"),
        SECOND_COUNTS("'masked': true"),
        SECOND_COUNTS("'weight': false"),
        {.template = PLAIN,
         .row = CHAT(FLAGGED("user", "'train': false") "," FLAGGED(
             "assistant", "'train': true, 'masked': false, 'loss': 0")),
         .expected = "<t>u:x<e>;<t>a:⟦x<e>⟧;"},
        {.template = PLAIN,
         .row = CHAT(FLAGGED("user", "'train': true") "," A("y")),
         .expected = "<t>u:x<e>;<t>a:⟦y<e>⟧; !mask"},
        {.template = PLAIN,
         .row = CHAT(Q "," FLAGGED("assistant", "'train_detail': [{}]")),
         .expected = "<t>u:q<e>;<t>a:⟦x<e>⟧; !mask"},
        {.template = PLAIN,
         .row = "{'input_ids': [120, 121, 122], 'loss_mask': [0, 0, 1], 'seq_lengths': [3]}",
         .expected = "x⟦yz⟧ !mask"},
        {.template = PLAIN,
         .row = CHAT(Q "," SAYS("Assistant", "x") "," A("y")),
         .expected = "<t>u:q<e>;<t>A:x<e>;<t>a:⟦y<e>⟧; !role"},
        {.template = PLAIN,
         .row =
             "{'conversations': [{'from': 'Human ', 'value': 'q'}, {'from': 'GPT', 'value': 'x'}, "
             "{'from': 'bard', 'value': 'y'}]}",
         .expected = "<t>u:q<e>;<t>a:⟦x<e>⟧;<t>a:⟦y<e>⟧;"},
    };

    assert_cases(f, cases, COUNT(cases));
}

TEST(rows_lose_no_key_without_a_word)
{
    static const struct chat_case cases[] = {
        {.template = PLAIN,
         .row = "{'system': 's', 'prompt': 'p', 'completion': 'x'}",
         .expected = "<s>p⟦x<|endoftext|>⟧ !key"},
        {.template = PLAIN,
         .row = "{'system': '', 'tools': [], 'prompt': 'p', 'completion': 'x'}",
         .expected = "<s>p⟦x<|endoftext|>⟧"},
        {.template = PLAIN,
         .row = "{'messages': [" Q "," A("x") "," Q "], 'completion': 'y'}",
         .expected = "<t>u:q<e>;<t>a:⟦x<e>⟧;<t>u:q<e>; !shape"},
        {.template = PLAIN,
         .row = "{'system': " PARTS ", 'messages': [" Q "," A("x") "]}",
         .expected = "<t>s:xy<e>;<t>u:q<e>;<t>a:⟦x<e>⟧;"},
        {.template = WITH_TOOLS,
         .row = "{'functions': [{'name': 'f'}], 'messages': [" Q "," A("x") "]}",
         .expected =
             "[{\"type\": \"function\", \"function\": {\"name\": \"f\"}}]<t>u:q<e>;<t>a:⟦x<e>⟧;"},
        {.template = WITH_TOOLS,
         .row = "{'functions': 'main', 'documents': 'd', 'messages': [" Q "," A("x") "]}",
         .expected = "<t>u:q<e>;<t>a:⟦x<e>⟧;"},
        {.template = "{{ documents[0].text if documents }}" PLAIN,
         .row = "{'documents': '[{`text`: `d`}]', 'messages': [" Q "," A("x") "]}",
         .expected = "d<t>u:q<e>;<t>a:⟦x<e>⟧;"},
        {.template = PLAIN,
         .row =
             "{'prompt': '[ {`role`: `user`, `content`: `q`} ]', 'completion': '[{`from`: `gpt`, "
             "`value`: `x`}]'}",
         .expected = "<t>u:q<e>;<t>a:⟦x<e>⟧;"},
        {.template = PLAIN,
         .row = "{'system': false, 'instruction': 'i', 'output': 'x'}",
         .expected = "<t>u:i<e>;<t>a:⟦x<e>⟧;"},
        {.template = PLAIN, .row = "{'text': 42}", .expected = "<s>42<|endoftext|>"},
    };
    struct recipe *recipe = recipe_with(f, PLAIN);

    assert_cases(f, cases, COUNT(cases));
    PUSH(&f->arena, recipe->columns, (struct column){.ours = "input", .theirs = "context"});
    PUSH(&f->arena, recipe->columns, (struct column){.ours = "completion", .theirs = "response"});
    assert_string_equal(
        MUST(encoded(f, recipe, "{'prompt': 'p', 'context': 'c', 'response': 'x'}")),
        "<s>p⟦x<|endoftext|>⟧ !key");
}

TEST(rows_get_no_second_begin_or_end_token)
{
    static const struct chat_case cases[] = {
        {.template = PLAIN,
         .row = "{'text': '<s>t<|endoftext|>'}",
         .expected = "<s>t<|endoftext|> !doubled"},
        {.template = PLAIN,
         .row = "{'prompt': '<s>p', 'completion': 'x<|endoftext|>'}",
         .expected = "<s>p⟦x<|endoftext|>⟧ !doubled"},
        {.template = PLAIN,
         .row = "{'prompt': '', 'completion': '<s>x'}",
         .expected = "<s>⟦x<|endoftext|>⟧ !doubled"},
        {.template = PLAIN,
         .row = CHAT(Q "," A("x<e>")),
         .expected = "<t>u:q<e>;<t>a:⟦x<e>⟧; !doubled"},
        {.template = "<s>" EACH_MESSAGE("{{ m.content }}<e>"),
         .row = CHAT(SAYS("user", "<s>q") "," A("x")),
         .expected = "<s>q<e>⟦x<e>⟧ !doubled"},
    };
    const struct tokenizer *tokenizer = recipe_with(f, PLAIN)->tokenizer;
    int32_t *ids;
    int64_t count;

    assert_cases(f, cases, COUNT(cases));
    assert_false(tokenizer_encode(&f->arena, tokenizer, text_of("<s>x"), &ids, &count, &f->err));
    assert_int_equal(count, 2);
    assert_int_equal(ids[0], tokenizer_begin(tokenizer));
    assert_int_equal(ids[1], 'x');
}

TEST(rows_take_other_names_from_columns)
{
    struct recipe *recipe = recipe_with(f, PLAIN);

    PUSH(&f->arena, recipe->columns, (struct column){.ours = "prompt", .theirs = "completion"});
    PUSH(&f->arena, recipe->columns, (struct column){.ours = "completion", .theirs = "text"});
    assert_string_equal(
        MUST(encoded(f, recipe, "{'completion': 'p', 'text': 'x', 'messages': [" Q "]}")),
        "<s>p⟦x<|endoftext|>⟧");
    assert_string_equal(MUST(encoded(f, recipe, CHAT(Q "," A("x")))), "<t>u:q<e>;<t>a:⟦x<e>⟧;");
}

TEST(rows_that_cannot_be_read_are_refused_by_name)
{
    static const char *const cases[][2] = {
        {CHAT(Q "," SAYS("gpt", "x")), "message 2|\"gpt\"|assistant"},
        {CHAT(SAYS("developer", "d") "," Q "," A("x")), "message 1|developer|leaves out"},
        {CHAT("{'content': 'q'}"), "message 1|role"},
        {CHAT("{'role': 'user'}"), "message 1|content"},
        {CHAT("{'role': 'user', 'content': [{'type': 'image'}]}"), "part 1|image"},
        {CHAT(Q ", {'role': 'assistant', 'content': 'x', 'weight': 0.5}"), "weight"},
        {CHAT(Q "," CALLING("'{`n`: '")), "message 2|arguments|not JSON"},
        {"{'tools': 'f', 'messages': [" Q "]}", "tools|not JSON"},
        {"{'tools': [1], 'messages': [" Q "]}", "item 1|tools"},
        {"{'messages': 5}", "messages|list"},
        {"{'instruction': 'i', 'output': 'x', 'history': [['q']]}", "history|pair"},
        {"{'instruction': ['i'], 'output': 'x'}", "instruction|string"},
        {"{'question': 'p', 'answer': 'x'}", "question, answer|data.columns"},
        {"{'input_ids': [1, 2, 3], 'labels': [2, 3, -100]}", "labels|not shifted"},
        {"{'input_ids': [1, 2], 'labels': [1]}", "labels|as long"},
        {"{'input_ids': [1, -2]}", "item 2|input_ids"},
        {"{'input_ids': [1, 2, 3], 'attention_mask': [1, 0, 1]}", "attention_mask"},
        {"{'input_ids': [1, 2, 3], 'position_ids': [0, 1, 0]}", "position_ids|packed"},
        {"{'input_ids': [1, 2, 3], 'seq_lengths': [2, 1]}", "seq_lengths|packed"},
        {"{'question': 'p', 'completion': 'x'}", "question, completion|data.columns"},
    };
    const struct recipe *recipe =
        recipe_with(f, EACH_MESSAGE("{{ m.content if m.role != 'developer' }}<e>"));

    for (int i = 0; i < COUNT(cases); i++)
        assert_refused(f, !encoded(f, recipe, cases[i][0]), cases[i][1]);
}

#define PAIR(prompt, chosen, rejected) "{" prompt "'chosen': " chosen ", 'rejected': " rejected "}"
#define END "<|endoftext|>"
#define SYSTEM SAYS("system", "s")
#define OTHER_Q SAYS("user", "r")

static struct recipe *recipe_for_pairs(struct fixture *f, int64_t seq_len)
{
    struct recipe *recipe = recipe_with(f, PLAIN);

    recipe->pair_length = seq_len;
    return recipe;
}

TEST(rows_of_pairs_give_two_examples_however_the_prompt_is_given)
{
    static const char *const chats[] = {
        PAIR("'prompt': [" Q "],", "[" A("x") "]", "[" A("y") "]"),
        PAIR("'prompt': [" Q "],", "'x'", "'y'"),
        PAIR("'prompt': 'q',", "[" A("x") "]", A("y")),
        PAIR("'instruction': 'q',", "'x'", "'y'"),
        PAIR("", "[" Q "," A("x") "]", "[" Q "," A("y") "]"),
        PAIR("'prompt': [" Q "],", "[" Q "," A("x") "]", "[" Q "," A("y") "]"),
        PAIR("'prompt': 'q', 'messages': [" Q "," A("x") "],", "[" Q "," A("x") "]",
             "[" Q "," A("y") "]"),
        PAIR("'prompt': [" Q "],", "[{'role': 'user', 'content': 'q', 'id': 1}," A("x") "]",
             "[{'role': 'user', 'content': 'q', 'id': 2, 'name': null}," A("y") "]"),
        PAIR("'prompt': [{'from': 'human', 'value': 'q'}],", "{'from': 'gpt', 'value': 'x'}",
             "'[{`from`: `gpt`, `value`: `y`}]'"),
    };
    static const char *const with_system[] = {
        PAIR("'system': 's', 'prompt': [" Q "],", "'x'", "'y'"),
        PAIR("'prompt': [" SYSTEM "],", "[" Q "," A("x") "]", "[" Q "," A("y") "]"),
        PAIR("'prompt': [" SYSTEM "," Q "],", "[" Q "," A("x") "]", "[" Q "," A("y") "]"),
        PAIR("'prompt': [" Q "],", "[" SYSTEM "," Q "," A("x") "]",
             "[" SYSTEM "," Q "," A("y") "]"),
    };
    static const char *const others[][2] = {
        {PAIR("'prompt': 'p',", "'x'", "'y'"), "<s>p⟦x" END "⟧ | <s>p⟦y" END "⟧"},
        {PAIR("'prompt': 'p', 'label': false,", "7", "''"), "<s>p⟦7" END "⟧ | <s>p⟦" END "⟧"},
        {PAIR("", "'p,x'", "'p,yz'"), "<s>p,⟦x" END "⟧ | <s>p,⟦yz" END "⟧"},
        {PAIR("'prompt': null,", "'p,'", "'p,y'"), "<s>p,⟦" END "⟧ | <s>p,⟦y" END "⟧"},
        {PAIR("", "[" Q "," A("w") "," Q "," A("x") "]", "[" Q "," A("w") "," Q "," A("y") "]"),
         "<t>u:q<e>;<t>a:w<e>;<t>u:q<e>;<t>a:⟦x<e>⟧; | <t>u:q<e>;<t>a:w<e>;<t>u:q<e>;<t>a:⟦y<e>⟧;"},
        {PAIR("'prompt': 'p',", "'x'", "null"), ""},
    };
    const struct recipe *recipe = recipe_for_pairs(f, 64);

    for (int i = 0; i < COUNT(chats); i++)
        assert_string_equal(MUST(encoded(f, recipe, chats[i])),
                            "<t>u:q<e>;<t>a:⟦x<e>⟧; | <t>u:q<e>;<t>a:⟦y<e>⟧;");
    for (int i = 0; i < COUNT(with_system); i++)
        assert_string_equal(MUST(encoded(f, recipe, with_system[i])),
                            "<t>s:s<e>;<t>u:q<e>;<t>a:⟦x<e>⟧; | <t>s:s<e>;<t>u:q<e>;<t>a:⟦y<e>⟧;");
    for (int i = 0; i < COUNT(others); i++)
        assert_string_equal(MUST(encoded(f, recipe, others[i][0])), others[i][1]);
}

TEST(rows_of_pairs_tell_what_is_amiss)
{
    static const char *const cases[][2] = {
        {PAIR("'question': 'p',", "'x'", "'y'"), "<s>⟦x" END "⟧ | <s>⟦y" END "⟧ !unprompted"},
        {PAIR("'system': 's', 'prompt': 'p',", "'x'", "'y'"),
         "<s>p⟦x" END "⟧ | <s>p⟦y" END "⟧ !key"},
        {PAIR("'prompt': 'p',", "'x'", "'x'"), "<s>p⟦x" END "⟧ | <s>p⟦x" END "⟧ !alike"},
        {PAIR("'prompt': 'p,',", "'x,y'", "'x,z'"), "<s>p,⟦x,y" END "⟧ | <s>p,⟦x,z" END "⟧ !alike"},
        {PAIR("'prompt': 'p,q',", "'x'", "'y'"), "<s>p,q⟦x" END "⟧ | <s>p,q⟦y" END "⟧"},
        {PAIR("'prompt': 'p,q,',", "'x'", "'y'"), " !long"},
    };
    static const char *const chats[][2] = {
        {PAIR("'prompt': 'p',", "[" Q "," A("x") "]", "[" Q "," A("y") "]"),
         "<t>u:q<e>;<t>a:⟦x<e>⟧; | <t>u:q<e>;<t>a:⟦y<e>⟧; !prompt"},
        {PAIR("", "[" SYSTEM "," Q "," A("x") "]", "[" SYSTEM "," OTHER_Q "," A("y") "]"),
         "<t>s:s<e>;<t>u:q<e>;<t>a:⟦x<e>⟧; | <t>s:s<e>;<t>u:r<e>;<t>a:⟦y<e>⟧; !question"},
        {PAIR("'prompt': [" OTHER_Q "],", "[" Q "," A("x") "]", "[" Q "," A("y") "]"),
         "<t>u:r<e>;<t>u:q<e>;<t>a:⟦x<e>⟧; | <t>u:r<e>;<t>u:q<e>;<t>a:⟦y<e>⟧; !question"},
    };
    static const char *const refused[][2] = {
        {"{'prompt': 'p', 'completion': 'x'}", "prompt, completion|dpo|chosen|data.columns"},
        {"{'prompt': 'p', 'chosen': 'x'}", "prompt, chosen|dpo|rejected"},
        {PAIR("'prompt': 'p',", "{'text': 'x'}", "'y'"), "must be strings"},
        {PAIR("'prompt': [" Q "],", "true", "'y'"), "chosen|list of messages"},
        {PAIR("'question': 'q',", "[" A("x") "]", "[" A("y") "]"), "no \"prompt\"|data.columns"},
    };

    for (int i = 0; i < COUNT(cases); i++)
        assert_string_equal(MUST(encoded(f, recipe_for_pairs(f, 4), cases[i][0])), cases[i][1]);
    for (int i = 0; i < COUNT(refused); i++)
        assert_refused(f, !encoded(f, recipe_for_pairs(f, 64), refused[i][0]), refused[i][1]);
    for (int i = 0; i < COUNT(chats); i++)
        assert_string_equal(MUST(encoded(f, recipe_for_pairs(f, 64), chats[i][0])), chats[i][1]);
}

TEST(rows_of_pairs_give_another_objective_the_chosen_answer)
{
    static const struct chat_case cases[] = {
        {.template = PLAIN,
         .row = PAIR("'prompt': 'p',", "'x'", "'y'"),
         .expected = "<s>p⟦x" END "⟧ !unused"},
        {.template = PLAIN,
         .row = PAIR("'messages': [" Q "," A("w") "],", "'x'", "'y'"),
         .expected = "<t>u:q<e>;<t>a:⟦w<e>⟧; !unused"},
    };

    assert_cases(f, cases, COUNT(cases));
}

TEST(rows_named_templates_prompt_and_stop)
{
    struct tokenizer t = *recipe_with(f, PLAIN)->tokenizer;
    struct setting named = {.type = SETTING_TEXT, .text = "chatml", .folder = "."};
    int32_t *ids, stop;
    int64_t count;

    assert_int_equal(chat_choose_template(&f->arena, &named, &t, &f->err), 0);
    assert_int_equal(chat_encode_prompt(&f->arena, &t, text_of("q"), &ids, &count, &stop, &f->err),
                     0);
    assert_true(ids[0] == 275 && ids[count - 1] == '\n' && stop == 276);
    named.text = "llama3";
    assert_refused(f, chat_choose_template(&f->arena, &named, &t, &f->err), "start_header_id");
    named.text = "vicuna";
    assert_refused(f, chat_choose_template(&f->arena, &named, &t, &f->err), "vicuna|not known");
    named.text = "plain";
    assert_int_equal(chat_choose_template(&f->arena, &named, &t, &f->err), 0);

    struct recipe recipe = recipe_make(&f->arena, &t, NULL, true);
    assert_string_equal(MUST(encoded(f, &recipe, CHAT(Q "," A("x")))),
                        "user:\nq\nassistant:\n⟦x<|endoftext|>⟧");
    recipe = recipe_make(&f->arena, &(struct tokenizer){.kind = TOKENIZER_BYTES}, NULL, true);
    assert_refused(f, !encoded(f, &recipe, CHAT(Q "," A("x"))), "no chat template");
}

SUITE(rows, CASE(rows_answers_are_found_by_origin), CASE(rows_answers_end_where_their_turns_do),
      CASE(rows_omissions_are_told), CASE(rows_are_read_as_their_writers_meant),
      CASE(rows_get_no_second_begin_or_end_token), CASE(rows_take_other_names_from_columns),
      CASE(rows_that_cannot_be_read_are_refused_by_name),
      CASE(rows_follow_other_trainers_masks_or_say_that_they_do_not),
      CASE(rows_lose_no_key_without_a_word),
      CASE(rows_of_pairs_give_two_examples_however_the_prompt_is_given),
      CASE(rows_of_pairs_tell_what_is_amiss),
      CASE(rows_of_pairs_give_another_objective_the_chosen_answer),
      CASE(rows_named_templates_prompt_and_stop));
