/* setting.c: reading, merging and overriding trees of settings. */
#include "config/setting.h"

#include <libconfig.h>

#include "config/mend.h"
#include "config/syntax.h"
#include "os/file.h"
#include "text/encoding.h"

enum { LARGEST_FILE = 4 * MIB, LONGEST_EXTENDS_CHAIN = 32, COMMAND_LINE_PRIORITY = 1 };

/* `like` gives what libconfig does not know: the file, the folder and a list item's name. */
static struct setting *convert(struct arena *arena, const config_setting_t *from,
                               const struct setting *like)
{
    struct setting *to = NEW(arena, struct setting);
    const char *name = config_setting_name(from);

    to->name = name ? arena_strdup(arena, name) : like->name;
    to->loc = (struct loc){like->loc.file, (int)config_setting_source_line(from)};
    to->folder = like->folder;
    switch (config_setting_type(from)) {
    case CONFIG_TYPE_INT:
    case CONFIG_TYPE_INT64:
        to->type = SETTING_INT;
        to->integer = config_setting_get_int64(from);
        to->real = (double)to->integer;
        break;
    case CONFIG_TYPE_FLOAT:
        to->type = SETTING_REAL;
        to->real = config_setting_get_float(from);
        break;
    case CONFIG_TYPE_BOOL:
        to->type = SETTING_BOOL;
        to->integer = config_setting_get_bool(from);
        break;
    case CONFIG_TYPE_STRING:
        to->type = SETTING_TEXT;
        to->text = arena_strdup(arena, config_setting_get_string(from));
        break;
    default:
        to->type = config_setting_is_group(from) ? SETTING_GROUP : SETTING_LIST;
        for (int i = 0; i < config_setting_length(from); i++)
            PUSH(arena, to->items, convert(arena, config_setting_get_elem(from, (unsigned)i), to));
    }
    return to;
}

static const char *line_of(struct arena *arena, const char *text, int line)
{
    for (; line > 1 && strchr(text, '\n'); line--)
        text = strchr(text, '\n') + 1;
    text += strspn(text, " \t");
    return arena_strndup(arena, text, MIN(strcspn(text, "\r\n"), 100));
}

static int parse(struct arena *arena, const char *text, int64_t size, const char *name,
                 struct setting **root, struct error *err)
{
    struct setting like = {.name = "", .loc = IN_FILE(name), .folder = path_folder(arena, name)};
    const char *mended;
    config_t parsed;
    int status = 0;

    TRY(mend_text(arena, text, size, name, &mended, err));
    config_init(&parsed);
    if (config_read_string(&parsed, mended)) {
        *root = convert(arena, config_root_setting(&parsed), &like);
    } else {
        struct loc loc = {name, config_error_line(&parsed)};

        status = FAIL(err, loc, "%s in '%s'; each key is set once, as KEY = VALUE;",
                      config_error_text(&parsed), line_of(arena, text, loc.line));
    }
    config_destroy(&parsed);
    return status;
}

int setting_parse(struct arena *arena, const char *text, const char *name, struct setting **root,
                  struct error *err)
{
    return parse(arena, text, (int64_t)strlen(text), name, root, err);
}

int setting_read(struct arena *arena, const char *path, struct loc named_at, struct setting **root,
                 struct error *err)
{
    char *text;
    int64_t size;

    TRY(file_read_at_most(arena, path, named_at, LARGEST_FILE, &text, &size, err));
    TRY(encoding_to_utf8(arena, path, &text, &size, err));
    for (char *end = strchr(text, '\r'); end; end = strchr(end + 1, '\r'))
        if (end[1] != '\n')
            *end = '\n'; /* or a comment would run on to the end of the file */

    int status = parse(arena, text, size, path, root, err);
    const char *other = other_syntax(path, text, status == 0);
    if (other)
        return FAIL(err, IN_FILE(path),
                    "this is %s, and apt-train's files are in libconfig syntax, as in train = { "
                    "steps = 100; }; see apt-train.cfg(5) and apt-train-migration(7)",
                    other);
    return status;
}

static struct setting **member(const struct setting *group, const char *name, size_t length)
{
    for (int i = 0; group->type == SETTING_GROUP && i < group->items.count; i++) {
        const char *candidate = group->items.at[i]->name;

        if (strncmp(candidate, name, length) == 0 && !candidate[length])
            return &group->items.at[i];
    }
    return NULL;
}

const struct setting *setting_find(const struct setting *group, const char *path)
{
    size_t length = strcspn(path, ".");
    struct setting **found = group ? member(group, path, length) : NULL;

    if (!found)
        return NULL;
    return path[length] ? setting_find(*found, path + length + 1) : *found;
}

void setting_merge(struct arena *arena, struct setting *base, const struct setting *over)
{
    EACH (item, over->items) {
        struct setting **old = member(base, item->name, strlen(item->name));

        if (!old)
            PUSH(arena, base->items, item);
        else if ((*old)->type == SETTING_GROUP && item->type == SETTING_GROUP)
            setting_merge(arena, *old, item);
        else
            *old = item;
    }
}

static void set_priority(struct setting *setting, int priority)
{
    setting->priority = priority;
    EACH (item, setting->items)
        set_priority(item, priority);
}

static int read_chain(struct arena *arena, const char *path, struct loc named_at, int depth,
                      struct setting **root, struct error *err)
{
    struct setting *own;
    const char *base_path;

    if (depth == LONGEST_EXTENDS_CHAIN)
        return FAIL(err, named_at, "extends leads in a circle, or through over %d files",
                    LONGEST_EXTENDS_CHAIN);
    TRY(setting_read(arena, path, named_at, &own, err));
    set_priority(own, -depth);

    const struct setting *extends = setting_find(own, "extends");
    if (!extends) {
        *root = own;
        return 0;
    }
    TRY(setting_path(arena, extends, &base_path, err));
    TRY(read_chain(arena, base_path, extends->loc, depth + 1, root, err));
    setting_merge(arena, *root, own);
    (*root)->loc = own->loc;
    return 0;
}

int setting_read_extended(struct arena *arena, const char *path, struct setting **root,
                          struct error *err)
{
    return read_chain(arena, path, NOWHERE, 0, root, err);
}

static void attribute_to_command_line(struct setting *setting, struct loc loc, const char *name)
{
    setting->name = name;
    setting->loc = loc;
    setting->folder = ".";
    setting->priority = COMMAND_LINE_PRIORITY;
    EACH (item, setting->items)
        attribute_to_command_line(item, loc, setting->type == SETTING_LIST ? name : item->name);
}

static struct setting *parse_value(struct arena *arena, const char *text)
{
    struct setting *parsed, *value;
    struct error not_libconfig;

    if (setting_parse(arena, arena_printf(arena, "value = %s;", text), "", &parsed,
                      &not_libconfig) == 0 &&
        parsed->items.count == 1)
        return parsed->items.at[0];
    value = NEW(arena, struct setting);
    value->type = SETTING_TEXT;
    value->text = text;
    return value;
}

int setting_override(struct arena *arena, struct setting *root, const char *assignment,
                     struct error *err)
{
    size_t length = strcspn(assignment, "=");
    char *key = arena_strndup(arena, assignment, length);
    struct loc loc = IN_FILE(arena_printf(arena, "-s %s", key));

    if (!assignment[length] || !length || key[0] == '.' || ends_with(key, ".") || strstr(key, ".."))
        return FAIL(err, loc, "write -s KEY=VALUE, as in -s train.steps=100");
    if (same_text(key, "extends"))
        return FAIL(err, loc, "only a file can extend another; write it in the run file");

    /* Wraps the value in one group for each part of the key, innermost first. */
    struct setting *tree = parse_value(arena, assignment + length + 1);
    int depth = 0;
    for (char *dot = key; dot;) {
        struct setting *group = NEW(arena, struct setting);

        if (++depth > DEEPEST_NESTING)
            return FAIL(err, loc, "a key has at most %d parts", DEEPEST_NESTING);
        dot = strrchr(key, '.');
        attribute_to_command_line(tree, loc, dot ? dot + 1 : key);
        if (dot)
            *dot = '\0';
        group->type = SETTING_GROUP;
        PUSH(arena, group->items, tree);
        tree = group;
    }
    setting_merge(arena, root, tree);
    return 0;
}

bool overrides_give(struct arena *arena, name_list overrides, const char *key)
{
    struct setting given = {.type = SETTING_GROUP};
    struct error malformed; /* which is reported when it is applied */

    EACH (assignment, overrides)
        if (setting_override(arena, &given, assignment, &malformed) == 0 &&
            setting_find(&given, key))
            return true;
    return false;
}

setting_list setting_items(struct arena *arena, const struct setting *setting)
{
    setting_list only = {0};

    if (setting && setting->type == SETTING_LIST)
        return setting->items;
    if (setting)
        PUSH(arena, only, arena_copy(arena, setting, 1, sizeof *setting));
    return only;
}

static const char *quote(struct arena *arena, const char *text)
{
    char *quoted = arena_alloc(arena, 2 * (int64_t)strlen(text) + 3, 1), *out = quoted;

    *out++ = '"';
    for (; *text; text++) {
        if (strchr("\"\\\n", *text))
            *out++ = '\\';
        *out++ = (char)(*text == '\n' ? 'n' : *text);
    }
    *out = '"';
    return quoted;
}

const char *setting_format(struct arena *arena, const struct setting *setting)
{
    name_list parts = {0};

    switch (setting->type) {
    case SETTING_INT:
        return arena_printf(arena, "%" PRId64, setting->integer);
    case SETTING_REAL:
        return arena_strdup(arena, format_real(setting->real).text);
    case SETTING_BOOL:
        return setting->integer ? "true" : "false";
    case SETTING_TEXT:
        return quote(arena, setting->text);
    case SETTING_LIST:
        EACH (item, setting->items)
            PUSH(arena, parts, setting_format(arena, item));
        return arena_printf(arena, "(%s)", join_texts(arena, parts, ", "));
    case SETTING_GROUP:
        EACH (item, setting->items)
            PUSH(arena, parts,
                 arena_printf(arena, "%s = %s; ", item->name, setting_format(arena, item)));
    }
    return arena_printf(arena, "{ %s}", join_texts(arena, parts, ""));
}
