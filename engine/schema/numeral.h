/* A JSON number as it is being written, and whether it can still end inside a range. An integer has 64 bits.
 * A decimal has a point, no exponent and at most 15 significant digits, which a double keeps apart and in
 * order: so a reader that parses it finds it in the range, whether it uses doubles or exact decimals. */
#ifndef SLM_SCHEMA_NUMERAL_H
#define SLM_SCHEMA_NUMERAL_H

#include "schema/schema.h"

#define NUMERAL_MAX_BYTES 48

struct numeral {
    uint64_t digits; /* without the point */
    uint8_t n_whole, n_fraction;
    bool is_negative, has_point;
};

/* Narrows the range of a NODE_INTEGER or NODE_DECIMAL. An empty one has min > max. */
void numeral_bound(struct schema_node *node, const json_t *bound, bool is_upper, bool is_exclusive);
/* Whether the value is a whole number that fits, as 2 and 2.0 are. */
bool numeral_is_integer(const json_t *value, int64_t *out);
/* False if JSON has no such byte here. */
bool numeral_add(struct numeral *numeral, char byte);
/* Writes the fewest bytes that make it one of the node's numbers, and returns their count; or -1. */
int numeral_finish(const struct numeral *numeral, const struct schema_node *node, char *out);

#endif
