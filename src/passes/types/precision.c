/* precision.c: one forward sweep over the nodes. */
#include "passes/types/precision.h"

#include <strings.h>

#include "ops/ops.h"

/* A layer's path is more specific than an op's name, so it wins. */
enum match { MATCH_NONE, MATCH_OP, MATCH_PATH };

static enum match match_entry(const struct setting *entry, const struct layer *layer)
{
    if (strcasecmp(entry->text, layer->op_name) == 0)
        return MATCH_OP;
    return pattern_covers(entry->text, layer->path) ? MATCH_PATH : MATCH_NONE;
}

static enum match match_list(setting_list list, const struct layer *layer)
{
    enum match best = MATCH_NONE;

    EACH (entry, list)
        best = MAX(best, match_entry(entry, layer));
    return best;
}

static int check_list(const struct graph *graph, setting_list list, struct error *err)
{
    EACH (entry, list) {
        name_list names = {0};
        bool matched = false;
        const char *text;

        TRY(setting_text(entry, &text, err));
        EACH (layer, graph->layers) {
            matched |= match_entry(entry, layer) != MATCH_NONE;
            PUSH(graph->arena, names, layer->op_name);
            PUSH(graph->arena, names, layer->path);
        }
        if (!matched)
            return FAIL(err, entry->loc, "amp.%s: \"%s\" matches no op or layer of the model; %s",
                        entry->name, text, suggest(graph->arena, text, names));
    }
    return 0;
}

/* Parameters count only where nothing else has reals, as in a table's lookup. */
static enum dtype widest_input(const struct node *node, enum dtype half)
{
    bool has_activations = false;

    EACH_INPUT (i, node) {
        const struct value *in = node->in[i];

        if (in->parameter || in->dtype == DTYPE_I32)
            continue;
        if (node_reads_as(node, in) == DTYPE_F32)
            return DTYPE_F32;
        has_activations = true;
    }
    return has_activations ? half : DTYPE_F32;
}

/* Sets how the node reads, and gives the type that it writes. */
static enum dtype assign(struct node *node, const struct amp_config *amp, enum match white,
                         enum match black)
{
    enum dtype half = amp->dtype == AMP_FP16 ? DTYPE_F16 : DTYPE_BF16;
    enum precision_class class = white > black ? PRECISION_WHITE : node->layer->precision;

    if (node->op == &op_reshard)
        return node->in[0]->dtype;
    if (black > white)
        return DTYPE_F32;
    /* As in routing, where a rounded score would pick another expert. */
    if (node->layer->precision == PRECISION_WHITE && node->out[0]->is_statistic && !node->op->flops)
        return DTYPE_F32;
    if (class == PRECISION_WHITE) {
        node->operand_type = node->weight_type = half;
        return half;
    }
    if (class == PRECISION_BLACK)
        return amp->level == AMP_O2 ? half : DTYPE_F32;
    if (amp->level == AMP_O1)
        return widest_input(node, half);
    node->weight_type = half;
    return half;
}

int precision_assign(struct graph *graph, const struct amp_config *amp, struct error *err)
{
    if (amp->level == AMP_O0)
        return 0;
    TRY(check_list(graph, amp->white, err));
    TRY(check_list(graph, amp->black, err));
    EACH (node, graph->nodes) {
        enum match white = match_list(amp->white, node->layer);
        enum match black = match_list(amp->black, node->layer);

        if (white && white == black)
            return FAIL(err, amp->black.at[0]->loc,
                        "%s is in both amp.white and amp.black; keep it in one", node->layer->path);

        enum dtype type = assign(node, amp, white, black);
        for (int i = 0; i < node->noutputs; i++)
            if (!node->out[i]->is_statistic && node->out[i]->dtype != DTYPE_I32)
                node->out[i]->dtype = type;
    }
    return 0;
}
