/* The units of measurement that manuals use, by their symbols and English names. */
#ifndef SLMD_SEARCH_UNITS_H
#define SLMD_SEARCH_UNITS_H

#include <stdbool.h>

#include "base/slice.h"

struct unit {
    size_t of, per; /* litres and minutes in "l/min", however they are spelt; 0 for none */
    size_t end;     /* in the text */
};

/* The unit that begins at `at`, or after a space or hyphen there. Without one, it ends at `at`. */
struct unit unit_read(struct slice text, size_t at);
/* Whether the two may be the same: "litres" agrees with "l/min", but "l/h" does not. */
bool unit_agrees(struct unit a, struct unit b);
/* The unit must not be none. */
bool unit_is_named(struct slice text, struct unit unit);

#endif
