/* The units of measurement that manuals use, by their symbols and English names. */
#ifndef SLMD_SEARCH_UNITS_H
#define SLMD_SEARCH_UNITS_H

#include <ctype.h>
#include <stdbool.h>

#include "base/slice.h"

struct unit {
    size_t of, per; /* litres and minutes in "l/min", however they are spelt; 0 for none */
    size_t end;     /* in the text */
};

/* False outside the text, so that `at` may be one before its start. */
static inline bool is_letter_at(struct slice text, size_t at)
{
    return at < text.n_bytes && isalpha((unsigned char)text.text[at]);
}

/* The unit that begins at `at`, or after a space or hyphen there. Without one, it ends at `at`. */
struct unit unit_read(struct slice text, size_t at);
/* Whether the two may be the same: "litres" agrees with "l/min", but "l/h" does not. */
bool unit_agrees(struct unit a, struct unit b);
/* The unit must not be none. */
bool unit_is_named(struct slice text, struct unit unit);

#endif
