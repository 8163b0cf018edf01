/* Prints what the model writes under a schema in one form: on one line, with a space after each colon and
 * comma and no other, and with numbers as JSON spells them. */
#ifndef SLM_SCHEMA_PRINTER_H
#define SLM_SCHEMA_PRINTER_H

#include "schema/matcher.h"

#define PRINTER_MAX_BYTES 8192
#define PRINTER_MAX_GROWTH 24 /* what one byte can add, when it ends 1e18 */

/* Starts zeroed, but for its text. The caller sees to it that there is room. */
struct printer {
    size_t n_bytes;
    size_t n_ready; /* the rest is a character or a number that is not yet whole */
    bool in_string;
    struct string_lexer string;
    char text[PRINTER_MAX_BYTES];
};

void printer_start(struct printer *printer);
/* Takes a byte that has led the matcher from `before` to `after`. */
void printer_add(struct printer *printer, const struct matcher *before, char byte,
                 const struct matcher *after);
/* Releases the number that the matcher is in, if any. Where only an integer fits, 7.0 becomes 7. */
void printer_end_number(struct printer *printer, const struct matcher *matcher);
/* What is not ready. */
struct slice printer_held(const struct printer *printer);
void printer_drop_partial_character(struct printer *printer);
void printer_drop_ready(struct printer *printer);

#endif
