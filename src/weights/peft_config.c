/* peft_config.c: each release of PEFT adds keys, so an unknown one passes if it is off or empty. */
#include "weights/peft_config.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "store/json_file.h"
#include "text/json.h"
#include "text/json_text.h"

struct regex {
    pcre2_code *code;
    pcre2_match_data *match;
};

struct reading {
    struct arena *arena;
    const char *path;
    json_t *json;
    struct error *err;
};

#define REFUSE_KEY(r, ...) FAIL((r)->err, IN_FILE((r)->path), __VA_ARGS__)

static const char *shown(const struct reading *r, const json_t *value)
{
    char *dumped = json_dumps(value, JSON_ENCODE_ANY);
    const char *text = arena_printf(r->arena, "%.100s", dumped ? dumped : "missing");

    free(dumped);
    return text;
}

static bool is_off(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) ||
           (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value)) ||
           (json_is_string(value) && !json_string_length(value));
}

static int check_keys(const struct reading *r)
{
    static const char known[] =
        /* Followed. */
        " peft_type task_type r lora_alpha lora_dropout use_rslora base_model_name_or_path"
        " target_modules exclude_modules layers_to_transform modules_to_save bias"
        " ensure_weight_tying init_lora_weights revision target_parameters rank_pattern"
        " alpha_pattern"
        /* These change nothing by themselves. */
        " peft_version inference_mode auto_mapping fan_in_fan_out layers_pattern"
        " megatron_core qalora_group_size runtime_config ";

    for (void *at = json_object_iter(r->json); at; at = json_object_iter_next(r->json, at)) {
        const char *key = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);

        if (!is_off(value) && !strstr(known, arena_printf(r->arena, " %s ", key)))
            return REFUSE_KEY(r,
                              "%.100s is %s, and that option is not supported; merge the adapter "
                              "into its base with PEFT's merge_and_unload(), and load the result",
                              key, shown(r, value));
    }
    return 0;
}

/* `choices` are between spaces. Leaves *word if the key is absent. */
static int read_word(const struct reading *r, const char *key, const char *choices,
                     const char **word)
{
    const json_t *value = json_given(r->json, key);

    if (value)
        *word = arena_strdup(r->arena, json_bytes(value).text);
    if (strstr(choices, arena_printf(r->arena, " %s ", *word)))
        return 0;
    return REFUSE_KEY(r, "%s is %s; what is supported is:%.*s", key, shown(r, value),
                      (int)strlen(choices) - 1, choices);
}

/* Other ways to start, such as PiSSA, change the base too. */
static int check_kind(const struct reading *r)
{
    const char *type = "", *task = "CAUSAL_LM", *start = "true";

    TRY(read_word(r, "peft_type", " LORA ", &type));
    TRY(read_word(r, "task_type", " CAUSAL_LM ", &task));
    if (json_is_boolean(json_object_get(r->json, "init_lora_weights")))
        return 0;
    return read_word(r, "init_lora_weights", " true false gaussian orthogonal ", &start);
}

/* Each leaves the default if the key is absent. */
static int read_real(const struct reading *r, const char *key, double *real)
{
    const json_t *value = json_given(r->json, key);

    if (value && !json_is_number(value))
        return REFUSE_KEY(r, "%s is %s; it must be a number", key, shown(r, value));
    *real = value ? json_number_value(value) : *real;
    return 0;
}

static int read_flag(const struct reading *r, const char *key, bool *flag)
{
    const json_t *value = json_given(r->json, key);

    if (value && !json_is_boolean(value))
        return REFUSE_KEY(r, "%s is %s; it must be true or false", key, shown(r, value));
    *flag = json_flag(r->json, key, *flag);
    return 0;
}

static bool is_rank(double number)
{
    return number >= 1 && number <= MOST_LORA_RANK && number == (double)(int64_t)number;
}

static int read_numbers(const struct reading *r, struct adapter *adapter)
{
    double rank = 8;

    adapter->alpha = 8;
    TRY(read_real(r, "r", &rank));
    TRY(read_real(r, "lora_alpha", &adapter->alpha));
    TRY(read_real(r, "lora_dropout", &adapter->dropout));
    if (!is_rank(rank))
        return REFUSE_KEY(r, "r is %g; it must be a whole number from 1 to %d", rank,
                          MOST_LORA_RANK);
    if (!(adapter->dropout >= 0 && adapter->dropout < 1))
        return REFUSE_KEY(r, "lora_dropout is %g; it must be at least 0 and below 1",
                          adapter->dropout);
    adapter->rank = (int64_t)rank;
    return read_flag(r, "use_rslora", &adapter->rank_stabilized);
}

static int read_names(const struct reading *r, const char *key, name_list *names)
{
    const json_t *list = json_given(r->json, key);
    bool is_sound = !list || json_is_array(list);

    for (size_t i = 0; i < json_array_size(list); i++) {
        is_sound &= json_is_string(json_array_get(list, i));
        PUSH(r->arena, *names, arena_strdup(r->arena, json_bytes(json_array_get(list, i)).text));
    }
    return is_sound ? 0 : REFUSE_KEY(r, "%s is %s; it must list names", key, shown(r, list));
}

static void regex_free(void *owner)
{
    struct regex *regex = owner;

    pcre2_match_data_free(regex->match);
    pcre2_code_free(regex->code);
}

/* For whole names. NULL if it is no regular expression. */
static struct regex *regex_compile(struct arena *arena, const char *pattern)
{
    struct regex *regex = NEW(arena, struct regex);
    PCRE2_SIZE offset;
    int problem;

    regex->code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                PCRE2_ANCHORED | PCRE2_ENDANCHORED, &problem, &offset, NULL);
    regex->match = pcre2_match_data_create(1, NULL);
    arena_on_free(arena, regex_free, regex);
    return regex->code ? regex : NULL;
}

static bool regex_matches(const struct regex *regex, const char *name)
{
    return pcre2_match(regex->code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, regex->match,
                       NULL) >= 0;
}

static int read_modules(const struct reading *r, const char *key, struct module_set *set)
{
    const json_t *value = json_given(r->json, key);

    if (!json_is_string(value))
        return read_names(r, key, &set->endings);
    set->regex = regex_compile(r->arena, json_string_value(value));
    if (!set->regex)
        return REFUSE_KEY(r, "%s is %s, which is no regular expression", key, shown(r, value));
    return 0;
}

static int read_patterned(const struct reading *r, const char *key, bool of_ranks,
                          patterned_list *list)
{
    json_t *all = json_object_get(r->json, key);
    bool is_sound = !all || is_off(all) || json_is_object(all);

    for (void *at = json_object_iter(all); at; at = json_object_iter_next(all, at)) {
        const json_t *value = json_object_iter_value(at);
        struct patterned entry = {.pattern = arena_strdup(r->arena, json_object_iter_key(at)),
                                  .number = json_number_value(value)};

        entry.regex =
            regex_compile(r->arena, arena_printf(r->arena, "(.*\\.)?(%s)", entry.pattern));
        is_sound &= entry.regex && json_is_number(value) && (!of_ranks || is_rank(entry.number));
        PUSH(r->arena, *list, entry);
    }
    return is_sound ? 0
                    : REFUSE_KEY(r, "%s is %s; it must give a %s for each regular expression", key,
                                 shown(r, all), of_ranks ? "rank" : "number");
}

static int read_blocks(const struct reading *r, struct peft_config *config)
{
    const json_t *value = json_given(r->json, "layers_to_transform");
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;

    for (size_t i = 0; i < count; i++) {
        const json_t *index = json_is_array(value) ? json_array_get(value, i) : value;

        if (!json_is_integer(index))
            return REFUSE_KEY(r, "layers_to_transform is %s; it must list whole numbers",
                              shown(r, value));
        PUSH(r->arena, config->blocks, json_integer_value(index));
    }
    return 0;
}

static int read_config(const struct reading *r, struct peft_config *config)
{
    *config = (struct peft_config){
        .base = arena_strdup(r->arena, json_member_text(r->json, "base_model_name_or_path")),
        .revision = arena_strdup(r->arena, json_member_text(r->json, "revision")),
        .targets_all_linear =
            strcasecmp(json_member_text(r->json, "target_modules"), "all-linear") == 0,
        .bias = "none"};
    TRY(check_kind(r));
    TRY(check_keys(r));
    TRY(read_numbers(r, &config->adapter));
    TRY(read_names(r, "target_parameters", &config->parameters));
    TRY(read_patterned(r, "rank_pattern", true, &config->ranks));
    TRY(read_patterned(r, "alpha_pattern", false, &config->alphas));
    if (!json_given(r->json, "target_modules") && !config->parameters.count)
        return REFUSE_KEY(r, "target_modules is missing; list the modules that have an adapter");
    TRY(read_modules(r, "target_modules", &config->targets));
    TRY(read_modules(r, "exclude_modules", &config->excluded));
    TRY(read_blocks(r, config));
    TRY(read_names(r, "modules_to_save", &config->saved));
    TRY(read_word(r, "bias", " none lora_only all ", &config->bias));
    return read_flag(r, "ensure_weight_tying", &config->keeps_ties);
}

int peft_config_read(struct arena *arena, const char *path, struct peft_config *config,
                     struct error *err)
{
    struct reading reading = {.arena = arena, .path = path, .err = err};
    struct document text;

    TRY(json_file_read(arena, path, &text, err));
    TRY(json_object_parse(path, text.text, &reading.json, err));

    int status = read_config(&reading, config);
    json_decref(reading.json);
    return status;
}

static json_t *names_json(name_list names)
{
    json_t *list = names.count ? json_array() : json_null();

    EACH (name, names)
        json_array_append_new(list, json_string(name));
    return list;
}

static json_t *number_json(double number)
{
    bool is_whole = number >= 0 && number < 0x1p31 && number == (int)number;

    return is_whole ? json_integer((int)number) : json_real(number);
}

static json_t *patterned_json(patterned_list list)
{
    json_t *all = json_object();

    EACH (entry, list)
        json_object_set_new(all, entry.pattern, number_json(entry.number));
    return all;
}

const char *peft_config_text(struct arena *arena, const struct peft_config *config)
{
    const struct adapter *adapter = &config->adapter;
    json_t *json = json_pack(
        "{s:s, s:s, s:o, s:I, s:o, s:f, s:b, s:o, s:o, s:s, s:b, s:b}", "peft_type", "LORA",
        "task_type", "CAUSAL_LM", "base_model_name_or_path", json_legible(config->base), "r",
        (json_int_t)adapter->rank, "lora_alpha", number_json(adapter->alpha), "lora_dropout",
        adapter->dropout, "use_rslora", adapter->rank_stabilized, "target_modules",
        names_json(config->targets.endings), "modules_to_save", names_json(config->saved), "bias",
        config->bias, "fan_in_fan_out", config->is_transposed, "inference_mode", true);

    if (*config->revision)
        json_object_set_new(json, "revision", json_string(config->revision));
    if (config->keeps_ties) /* older releases warn of the key */
        json_object_set_new(json, "ensure_weight_tying", json_true());
    if (config->parameters.count) {
        json_object_set_new(json, "target_parameters", names_json(config->parameters));
        json_object_set_new(json, "rank_pattern", patterned_json(config->ranks));
        json_object_set_new(json, "alpha_pattern", patterned_json(config->alphas));
    }

    const char *text = json_text(arena, json);
    json_decref(json);
    return text;
}

/* Whether the module's name has these whole parts: at its end, or unless `at_end` anywhere. */
static bool has_parts(const char *module, const char *parts, bool at_end)
{
    size_t length = strlen(parts);

    for (const char *at = module; length && (at = strstr(at, parts)); at++)
        if ((at == module || at[-1] == '.') && (!at[length] || (!at_end && at[length] == '.')))
            return true;
    return false;
}

static bool set_holds(const struct module_set *set, const char *module)
{
    EACH (ending, set->endings)
        if (has_parts(module, ending, true))
            return true;
    return set->regex && regex_matches(set->regex, module);
}

/* The first number among the parts of its name, or -1. */
static int64_t block_of(const char *module)
{
    for (const char *dot = strchr(module, '.'); dot; dot = strchr(dot + 1, '.'))
        if (isdigit((unsigned char)dot[1]))
            return strtoll(dot + 1, NULL, 10);
    return -1;
}

bool peft_adapts(const struct peft_config *config, const char *module, bool is_head)
{
    bool is_in_blocks = !config->blocks.count || config->targets.regex ||
                        names_hold(config->targets.endings, module);

    EACH (block, config->blocks)
        is_in_blocks |= block == block_of(module);
    if (!is_in_blocks || set_holds(&config->excluded, module) || peft_saves(config, module))
        return false;
    return config->targets_all_linear ? !is_head : set_holds(&config->targets, module);
}

bool peft_saves(const struct peft_config *config, const char *module)
{
    EACH (saved, config->saved)
        if (has_parts(module, saved, false))
            return true;
    return false;
}

bool peft_adapts_parameter(const struct peft_config *config, const char *parameter)
{
    EACH (ending, config->parameters)
        if (has_parts(parameter, ending, true))
            return true;
    return false;
}

double peft_patterned(patterned_list list, const char *name, double usual)
{
    EACH (entry, list)
        if (regex_matches(entry.regex, name))
            return entry.number;
    return usual;
}

const char *peft_wrapper(struct arena *arena, const struct peft_config *config, mapped_list tensors,
                         const struct mapped_tensor *tensor)
{
    const char *wrapper = tensor->module;
    bool is_later = false;

    EACH (other, tensors) {
        if (is_later && same_text(other.module, tensor->module) &&
            peft_adapts_parameter(config, other.name))
            wrapper = arena_printf(arena, "%s.base_layer", wrapper);
        is_later |= same_text(other.name, tensor->name);
    }
    return wrapper;
}
