/* syntax.c: a text with libconfig's semicolons is taken for that. Any other goes by the file's
 * ending, or else by signs that libconfig never has. */
#include "config/syntax.h"

#include "base/text.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

/* The first line from `text` on that is neither blank nor a comment, without its indent. */
static const char *skip_to_line(const char *text)
{
    for (text += strspn(text, " \t\r\n"); *text == '#'; text += strspn(text, " \t\r\n"))
        text += strcspn(text, "\n");
    return text;
}

/* A line that starts with [table] or [[table]]. */
static bool has_table_header(const char *text)
{
    for (const char *line = skip_to_line(text); *line;
         line = skip_to_line(line + strcspn(line, "\n"))) {
        const char *name = line + strspn(line, "[");
        size_t length = strspn(name, NAME_LETTERS);

        if (name > line && length > 0 && name[length] == ']')
            return true;
    }
    return false;
}

static const char *by_contents(const char *text)
{
    const char *first = skip_to_line(text);

    if (*first == '{' && *skip_to_line(first + 1) == '"')
        return "JSON";
    if (starts_with(first, "---") || starts_with(first, "%YAML"))
        return "YAML";
    if (has_table_header(text))
        return "TOML";

    const char *after_key = first + strspn(first, NAME_LETTERS);
    return after_key > first && *after_key == ':' && *skip_to_line(after_key + 1) != '{' ? "YAML"
                                                                                         : NULL;
}

static const char *by_ending(const char *path)
{
    static const char *const endings[][2] = {
        {".yaml", "YAML"}, {".yml", "YAML"},  {".toml", "TOML"},         {".json", "JSON"},
        {".ini", "INI"},   {".py", "Python"}, {".sh", "a shell script"},
    };

    for (int i = 0; i < COUNT(endings); i++)
        if (ends_with(path, endings[i][0]))
            return endings[i][1];
    return NULL;
}

const char *other_syntax(const char *path, const char *text, bool parses)
{
    bool ends_settings = strstr(text, "};") || strstr(text, ";\n") || strstr(text, ";\r");

    if (parses)
        return strpbrk(text, "{;") ? NULL : by_ending(path);
    if (ends_settings)
        return NULL;
    return by_ending(path) ? by_ending(path) : by_contents(text);
}
