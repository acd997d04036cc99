/* scale.c: linear and logarithmic scales. */
#include "report/page/scale.h"

#include <math.h>

#include "base/text.h"

double scale_position(const struct scale *s, double value)
{
    double share = s->logarithmic ? (log(value) - log(s->low)) / (log(s->high) - log(s->low))
                                  : (value - s->low) / (s->high - s->low);

    return s->from + share * (s->to - s->from);
}

static tick_list even_ticks(struct arena *arena, const struct scale *s, int most, double finest)
{
    double least = fmax((s->high - s->low) / most, finest), power = pow(10, floor(log10(least)));
    double gap = power * (least <= power       ? 1
                          : least <= 2 * power ? 2
                          : least <= 5 * power ? 5
                                               : 10);
    tick_list ticks = {0};

    for (int64_t i = (int64_t)ceil(s->low / gap); (double)i * gap <= s->high; i++)
        PUSH(arena, ticks, (double)i * gap);
    return ticks;
}

/* Powers of ten, and if they are few, the threes between them. */
static tick_list logarithmic_ticks(struct arena *arena, const struct scale *s)
{
    double decades = log10(s->high) - log10(s->low);
    tick_list ticks = {0};

    for (int power = (int)floor(log10(s->low)); power <= log10(s->high);
         power += (int)ceil(decades / 6))
        for (int multiple = 1; multiple <= (decades < 3 ? 3 : 1); multiple += 2) {
            double value = multiple * pow(10, power);

            if (value >= s->low && value <= s->high)
                PUSH(arena, ticks, value);
        }
    return ticks;
}

/* Within a decade, too few powers of ten would be in sight. */
tick_list scale_ticks(struct arena *arena, const struct scale *s, int most, double finest)
{
    return s->logarithmic && s->high > 10 * s->low ? logarithmic_ticks(arena, s)
                                                   : even_ticks(arena, s, most, finest);
}

const char *tick_text(struct arena *arena, double value)
{
    double size = fabs(value), power = floor(log10(size) + 1e-9);

    if (size >= 1e9 || (size > 0 && size < 0.01))
        return arena_printf(arena, "%.4ge%.0f", value / pow(10, power), power);
    if (size >= 1e4)
        return size >= 1e6 ? arena_printf(arena, "%gM", value / 1e6)
                           : arena_printf(arena, "%gk", value / 1e3);
    return arena_printf(arena, "%.5g", value);
}
