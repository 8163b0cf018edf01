/* Lexers that read JSON numbers and strings a byte at a time. */
#ifndef SLM_SCHEMA_LEXER_H
#define SLM_SCHEMA_LEXER_H

#include "schema/schema.h"

#define NUMBER_MAX_BYTES 48

/* A JSON number as it is being written, and whether it can still end inside a range. An integer has 64 bits.
 * A decimal has a point, no exponent and at most 15 significant digits, which a double keeps apart and in
 * order: so a reader that parses it finds it in the range, whether it uses doubles or exact decimals. */
struct number_lexer {
    uint64_t digits; /* without the point */
    uint8_t n_whole, n_fraction;
    bool is_negative, has_point;
};

/* Narrows the range of a NODE_INTEGER or NODE_DECIMAL. An empty one has min > max. */
void number_narrow(struct schema_node *node, const json_t *bound, bool is_upper, bool is_exclusive);
/* Whether the value is a whole number that fits, as 2 and 2.0 are. */
bool number_is_integer(const json_t *value, int64_t *out);
/* False if JSON has no such byte here. */
bool number_lexer_add(struct number_lexer *number, char byte);
/* Writes the fewest bytes that make it one of the node's numbers, and returns their count; or -1. */
int number_lexer_finish(const struct number_lexer *number, const struct schema_node *node, char *out);

enum string_state {
    STRING_BETWEEN,
    STRING_UTF8,
    STRING_ESCAPE,
    STRING_HEX,
    STRING_PAIR_SLASH,
    STRING_PAIR_U
};

/* The inside of a JSON string, byte by byte: valid UTF-8 and escapes, no NUL and no lone surrogate. Starts
 * zeroed. */
struct string_lexer {
    uint32_t n_characters; /* code points begun */
    uint16_t code;         /* the hex digits so far, or the lead byte until a second follows */
    uint8_t state, n_more; /* enum string_state, and the bytes that it lacks */
    bool is_low_half;
};

/* False if the byte cannot come here, as the closing quote cannot. With has_one_spelling, \u and \/ are out
 * too, so that texts are equal only if their bytes are. */
bool string_lexer_add(struct string_lexer *string, char byte, bool has_one_spelling);
/* Inside a character, a byte that leads on to its end. */
char string_lexer_next_byte(const struct string_lexer *string);

#endif
