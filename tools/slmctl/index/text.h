/* What all readers do to text: cleaning it, joining broken lines, and showing what is raised or lowered. */
#ifndef SLMCTL_INDEX_TEXT_H
#define SLMCTL_INDEX_TEXT_H

#include <stdint.h>

#include "tools/slmctl/alloc.h"

/* In place. Leaves UTF-8 with a NUL after it, plain spaces, no embedded files, and no control characters but
 * '\t', '\n' and
 * '\f'. Returns its length. */
size_t text_clean(char *bytes, size_t n_bytes);

/* Whether `next` goes on with a word, a code or a range that the end of `line` has broken at a hyphen. The
 * hyphen stays, since it may be the word's own. */
bool text_continues_word(struct slice line, struct slice next);

/* An exponent becomes "10^7", and what may be a footnote's mark stands apart: "400 ^1". */
void text_add_raised(struct buffer *line, struct slice raised);
/* "CO2", but "101_2". */
void text_add_lowered(struct buffer *line, struct slice lowered);

/* How many bytes at either end are in the set. */
size_t text_count_leading(struct slice text, const char *set);
size_t text_count_trailing(struct slice text, const char *set);
bool text_has_digit(struct slice text);
bool text_starts_lower(struct slice text);
/* Whether it has a signal word such as DANGER, or one that forbids or commands. */
bool text_warns(struct slice text);
/* Whether it is a signal word and no more. */
bool text_is_signal_word(struct slice text);

#define TEXT_DIGITS "0123456789"
#define TEXT_CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TEXT_LETTERS TEXT_CAPITALS "abcdefghijklmnopqrstuvwxyz"

#endif
