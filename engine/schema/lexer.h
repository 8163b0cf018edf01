/* Lexers that read JSON numbers and strings a byte at a time. */
#ifndef SLM_SCHEMA_LEXER_H
#define SLM_SCHEMA_LEXER_H

#include "schema/schema.h"

#define NUMBER_MAX_BYTES 48

enum number_part { NUMBER_START, NUMBER_WHOLE, NUMBER_FRACTION, NUMBER_EXPONENT_SIGN, NUMBER_EXPONENT };

/* A number as people write it: JSON's, and also 0042, +5, .5 and 5. It knows no range, since a range that
 * steered the digits would make 450 of 4500. Starts zeroed. */
struct number_lexer {
    uint64_t digits;  /* the first 19 significant ones */
    int16_t exponent; /* its magnitude, as written */
    int8_t scale;     /* the power of ten of the last of `digits`, without the exponent */
    uint8_t part, n_bytes;
    bool is_negative, is_exponent_negative;
    bool is_whole;   /* it may end here */
    bool is_inexact; /* a digit other than 0 came after the first 19 */
};

/* Narrows the range of a NODE_INTEGER or NODE_DECIMAL. An empty one has min > max. */
void number_narrow(struct schema_node *node, long double bound, bool is_upper, bool is_exclusive);
/* False if a number has no such byte here. */
bool number_lexer_add(struct number_lexer *number, char byte);
/* Whether it is whole, and an integer of 64 bits, as 7, 7.0 and 0.7e1 are. */
bool number_lexer_to_integer(const struct number_lexer *number, int64_t *out);
/* Whether it is whole, and one of the values of a NODE_INTEGER or NODE_DECIMAL. The second leaves integers of
 * 64 bits without point or exponent to the first, which compares them exactly. */
bool number_lexer_fits(const struct number_lexer *number, const struct schema_node *node);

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
    uint16_t position; /* the state of a pattern's automaton */
    uint32_t partial;  /* under a pattern, the high bits of a character that is not yet whole */
};

/* False if the byte cannot come here, as the closing quote cannot. With has_one_spelling, \u and \/ are out
 * too, so that texts are equal only if their bytes are. */
bool string_lexer_add(struct string_lexer *string, char byte, bool has_one_spelling);
/* The same, while the text can still become one of a NODE_STRING or NODE_KEY. */
bool string_lexer_follow(struct string_lexer *string, char byte, const struct schema *schema,
                         const struct schema_node *node);
/* Between characters: whether that would hold for all of a text of ASCII that needs no escapes. */
bool string_lexer_takes_ascii(const struct string_lexer *string, struct slice text,
                              const struct schema *schema, const struct schema_node *node);
/* Between characters: whether it is one of the node's as it stands. */
bool string_lexer_may_end(const struct string_lexer *string, const struct schema *schema,
                          const struct schema_node *node);

#endif
