/* Each number keeps its digits, and gets the letter of its unit. */
#include "schema/duration.h"

#include <ctype.h>
#include <stdio.h>

#include "base/util.h"

static const struct unit {
    const char *names, *letter;
    bool is_of_clock;
} units[] = {
    { " y yr yrs year years ", "Y", false },      { " mo month months ", "M", false },
    { " w wk wks week weeks ", "W", false },      { " d day days ", "D", false },
    { " h hr hrs hour hours ", "H", true },       { " m min mins minute minutes ", "M", true },
    { " s sec secs second seconds ", "S", true },
};

static int is_of_number(int byte)
{
    return isdigit(byte) || byte == '.';
}

static int is_gap(int byte)
{
    return byte == ' ' || byte == ',';
}

static struct slice take_while(struct slice *text, int (*accepts)(int))
{
    struct slice taken = { text->text, 0 };
    while (taken.n_bytes < text->n_bytes && accepts((uint8_t)text->text[taken.n_bytes]))
        taken.n_bytes++;
    *text = slice_from(*text, taken.n_bytes);
    return taken;
}

/* A capital M may be months or minutes. */
static const struct unit *find_unit(struct slice word)
{
    char name[16];
    snprintf(name, sizeof name, " %.*s ", (int)word.n_bytes, word.text);
    for (size_t i = 0; i < COUNT_OF(units) && !slice_is(word, "M"); i++)
        if (strcasestr(units[i].names, name))
            return &units[i];
    return NULL;
}

bool duration_respell(struct slice text, struct shortest_text *out)
{
    bool has_clock = false, has_room = shortest_append(out, slice_of("P"));
    for (bool needs_more = true; needs_more || text.n_bytes > 0;) {
        struct slice number = take_while(&text, is_of_number);
        take_while(&text, isblank);
        const struct unit *unit = find_unit(take_while(&text, isalpha));
        if (number.n_bytes == 0 || !unit || (has_clock && !unit->is_of_clock))
            return false;
        has_room &= shortest_append(out, slice_of(unit->is_of_clock && !has_clock ? "T" : "")) &&
                    shortest_append(out, number) && shortest_append(out, slice_of(unit->letter));
        has_clock = unit->is_of_clock;
        take_while(&text, is_gap);
        needs_more = slice_starts_with(text, slice_of("and "));
        text = slice_from(text, needs_more ? strlen("and ") : 0);
    }
    return has_room;
}
