/* tie.c: a parameter that was not taken from the lender is a mistake in the model. */
#include "model/tie.h"

static int check_all_taken(const struct layer_builder *b)
{
    EACH (lent, b->lender->parameters) {
        const struct parameter *own = layer_find_parameter(b->layer, lent.role);

        if (!own)
            return REFUSE(b, "it shares the parameters of %s, but has no %s, as that has",
                          b->lender->path, lent.role);
        if (own != lent.parameter)
            return REFUSE(b, "the %s is %s, and cannot be shared with that of %s, which is %s",
                          lent.role, shape_format(&own->master->shape).text, b->lender->path,
                          shape_format(&lent.parameter->master->shape).text);
    }
    return 0;
}

int tie_check(const struct layer_builder *b)
{
    static const char *const initial_keys[] = {"init", "mean"};

    if (!b->lender)
        return 0;
    if (b->lender->parameters.count == 0)
        return REFUSE(b, "tie names %s, which has no parameters", b->lender->path);
    for (int i = 0; i < COUNT(initial_keys); i++)
        if (has_key(b, initial_keys[i]))
            return REFUSE(b, "%s has no effect on a layer tied to %s; remove it", initial_keys[i],
                          b->lender->path);
    return check_all_taken(b);
}

int tie_check_repetition(const struct layer_builder *b)
{
    EACH (held, b->layer->parameters)
        if (!layer_find_parameter(b->lender, held.role))
            return REFUSE(b, "it shares the parameters of %s, which has no %s", b->lender->path,
                          held.role);
    return check_all_taken(b);
}
