/* Sizes and durations as people write them: "768MiB", "1.5 GB", "2min", "1h30m", "30 seconds". */
#ifndef SLMD_UTIL_UNITS_H
#define SLMD_UTIL_UNITS_H

#include <stdbool.h>
#include <stdint.h>

#define UNITS_MAX_TEXT 32

struct unit {
    const char *name; /* NULL ends a table */
    int64_t factor;
};

extern const struct unit size_units[];     /* in bytes */
extern const struct unit duration_units[]; /* in milliseconds */
extern const struct unit token_units[];    /* "4k" is 4096 */

/* A decimal number and one of the units, in any case, or the sum of several; with NULL for units, the number
 * alone. */
bool units_parse(const struct unit *units, const char *text, double *value);
/* In the first unit of the table that divides the value. */
void units_format(const struct unit *units, int64_t value, char text[UNITS_MAX_TEXT]);

#endif
