/* json_file.c: counts values without parsing them. */
#include "store/json_file.h"

#include "os/file.h"
#include "os/signature.h"
#include "text/encoding.h"

/* Each value but the outermost follows a comma or a bracket. */
int json_check_size(struct document text, struct error *err)
{
    int64_t values = 0;
    bool in_string = false;

    for (int64_t i = 0; i < text.size; i++) {
        char c = text.text[i];

        if (c == '"')
            in_string = !in_string;
        else if (in_string)
            i += c == '\\';
        else if ((c == ',' || c == '[' || c == '{') && ++values > MOST_JSON_VALUES)
            return FAIL(err, IN_FILE(text.name), "its JSON has over %d values, which is the limit",
                        MOST_JSON_VALUES);
    }
    return 0;
}

int json_file_read(struct arena *arena, const char *path, struct document *text, struct error *err)
{
    const struct signature *other = signature_of_file(path);
    char *read;

    if (other)
        return FAIL(err, IN_FILE(path), "this is %s, not JSON; %s", other->name, other->advice);
    TRY(file_read_at_most(arena, path, NOWHERE, MOST_JSON_BYTES, &read, &text->size, err));
    TRY(encoding_to_utf8(arena, path, &read, &text->size, err));
    text->name = path;
    text->text = read;
    return json_check_size(*text, err);
}
