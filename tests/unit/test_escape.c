/* test_escape.c: text that is safe to show. */
#include <stdlib.h>

#include "text/escape.h"
#include "text/json.h"
#include "text/unicode.h"
#include "unit/unit.h"

TEST(escapes_show_what_a_terminal_would_obey)
{
    static const char *const cases[][2] = {
        {"", ""},
        {"caf\xc3\xa9 \\ \xf0\x9f\x99\x82", "caf\xc3\xa9 \\ \xf0\x9f\x99\x82"},
        {"\033[2J\a\b\x7f", "\\u001b[2J\\u0007\\u0008\\u007f"},
        {"a\r\n\tb", "a\\r\\n\\tb"},
        {"\xc2\x9b\xc2\x85\xc2\xa0", "\\u009b\\u0085\xc2\xa0"},
        {"\xe2\x80\xaeok\xe2\x80\xac\xe2\x80\xa8", "\\u202eok\\u202c\\u2028"},
        {"\x9b\xe9 \xc0\x9b \xed\xa0\x80 \xe2\x80",
         "\\x9b\\xe9 \\xc0\\x9b \\xed\\xa0\\x80 \\xe2\\x80"},
    };

    for (int i = 0; i < COUNT(cases); i++)
        assert_string_equal(escape_line(&f->arena, cases[i][0]), cases[i][1]);
}

TEST(escapes_do_not_depend_on_where_a_stream_is_cut)
{
    struct document text = text_of("\xf0\x9f\x99\x82\n\t\xc2\x9b\xe2\x81\xa6\xe2\x81\xa9\xf0\x9f");

    for (int64_t cut = 0; cut <= text.size; cut++) {
        byte_list out = {0};
        int64_t taken = escape_lines(&f->arena, text_part(text, 0, cut), false, &out);

        escape_lines(&f->arena, text_part(text, taken, text.size), true, &out);
        assert_string_equal(out.at, "\xf0\x9f\x99\x82\n\t\\u009b\\u2066\\u2069\\xf0\\x9f");
    }
}

TEST(escapes_leave_the_meaning_of_json)
{
    byte_list characters = {0};

    for (int32_t code = 1; code < 0x2100; code++)
        utf8_add(&f->arena, &characters, code);

    json_t *string = json_string(characters.at);
    char *dumped = json_dumps(string, JSON_ENCODE_ANY);
    json_t *read = json_loads(escape_line(&f->arena, dumped), JSON_DECODE_ANY, NULL);
    bool is_same = json_equal(string, read);

    free(dumped);
    json_decref(string);
    json_decref(read);
    assert_true(is_same);
}

SUITE(escape, CASE(escapes_show_what_a_terminal_would_obey),
      CASE(escapes_do_not_depend_on_where_a_stream_is_cut),
      CASE(escapes_leave_the_meaning_of_json));
