/* The inside of a JSON string, byte by byte: valid UTF-8 and escapes, no NUL and no lone surrogate. */
#ifndef SLM_SCHEMA_QUOTED_H
#define SLM_SCHEMA_QUOTED_H

#include <stdbool.h>
#include <stdint.h>

enum quoted_part { QUOTED_BETWEEN, QUOTED_UTF8, QUOTED_ESCAPE, QUOTED_HEX, QUOTED_PAIR_SLASH, QUOTED_PAIR_U };

/* Starts zeroed. */
struct quoted {
    uint32_t n_characters; /* code points begun */
    uint16_t code;         /* the hex digits so far, or the lead byte until a second follows */
    uint8_t part, n_more;  /* enum quoted_part, and the bytes that it lacks */
    bool is_low_half;
};

/* False if the byte cannot come here, as the closing quote cannot. With has_one_spelling, \u and \/ are out
 * too, so that texts are equal only if their bytes are. */
bool quoted_add(struct quoted *quoted, char byte, bool has_one_spelling);
/* Inside a character, a byte that leads on to its end. */
char quoted_next_byte(const struct quoted *quoted);

#endif
