/* show_settings.c: a plan's choices, as a group to paste into the run file. */
#include "pipeline/cuts.h"
#include "plan/search/choices.h"
#include "report/show/show.h"

enum { MOST_PASTED_STAGES = 16 };

/* Fills lines with words, and ends each with the remark. */
static void print_filled(FILE *out, name_list words, const char *remark)
{
    int column = 0;

    EACH (word, words) {
        column += fprintf(out, "%s%s", column ? " " : "  ", word);
        if (word_index + 1 == words.count ||
            column + strlen(words.at[word_index + 1]) + strlen(remark) + 5 > SCREEN_COLUMNS) {
            fprintf(out, "  # %s\n", remark);
            column = 0;
        }
    }
}

/* A long list is left to be chosen again, which gives the same one. */
static void add_cuts(const struct plan *plan, name_list *words)
{
    struct arena *arena = plan->graph->arena;
    int stages = layout_stages(&plan->layout);

    if (stages > MOST_PASTED_STAGES && !choice_cuts(&plan->request)) {
        PUSH(arena, *words, "cuts = \"auto\";");
        return;
    }
    for (int stage = 1; stage < stages; stage++)
        PUSH(arena, *words,
             arena_printf(arena, "%s\"%s\"%s", stage == 1 ? "cuts = [" : "",
                          stage_first_layer(plan->graph, stage), stage + 1 < stages ? "," : "];"));
}

/* Whether the choice is pasted as a plain value. zero_group is refused beside zero = 0. */
static bool is_pasted(const struct plan *plan, enum choice choice)
{
    if (choice == CHOICE_ZERO_GROUP)
        return plan->layout.zero > 0 && choice_origin(&plan->request, choice) != ORIGIN_DEFAULT;
    if ((choice == CHOICE_EP || choice == CHOICE_CP) &&
        choice_origin(&plan->request, choice) == ORIGIN_DEFAULT)
        return false;
    return choice != CHOICE_CUTS &&
           (choice > CHOICE_PP || !plan->request.config->parallel.meshes.count);
}

static name_list settings_of(const struct plan *plan, enum origin origin)
{
    static const char *const others[] = {"axes", "meshes", "order", "shard", "devices", "cluster"};
    struct arena *arena = plan->graph->arena;
    const struct config *config = plan->request.config;
    name_list words = {0};

    for (enum choice c = 0; c < CHOICE_MICRO_BATCHES; c++)
        if (choice_origin(&plan->request, c) == origin && is_pasted(plan, c))
            PUSH(arena, words,
                 arena_printf(arena, "%s = %s;", strchr(choice_key(c), '.') + 1,
                              choice_format(arena, &plan->layout, c)));
    for (int i = 0; origin == ORIGIN_SET && i < COUNT(others); i++) {
        const struct setting *given =
            config_given(config, arena_printf(arena, "parallel.%s", others[i]));

        if (given)
            PUSH(arena, words,
                 arena_printf(arena, "%s = %s;", others[i], setting_format(arena, given)));
    }
    if (choice_origin(&plan->request, CHOICE_CUTS) == origin)
        add_cuts(plan, &words);
    return words;
}

void show_settings(FILE *out, const struct plan *plan)
{
    static const char *const remarks[ORIGINS] = {"set", "chosen", "default"};
    int64_t size = plan->request.config->train.micro_batch_size;

    fprintf(out, "\n# In train: %s = %" PRId64 ";  # %s\nparallel = {\n",
            size ? "micro_batch_size" : "micro_batches", size ? size : plan->layout.micro_batches,
            remarks[choice_origin(&plan->request, CHOICE_MICRO_BATCHES)]);
    for (enum origin origin = 0; origin < ORIGINS; origin++)
        print_filled(out, settings_of(plan, origin), remarks[origin]);
    fprintf(out, "};\n");
}
