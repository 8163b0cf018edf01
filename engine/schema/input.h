/* What a string has from the text before the value. A code is a word of that text with a number in it, such
 * as P-101, 7:15 or 1,500; and for a date, a month's name. Two spellings of it are the same whatever their
 * case, separators and leading zeros. */
#ifndef SLM_SCHEMA_INPUT_H
#define SLM_SCHEMA_INPUT_H

#include "schema/token_table.h"

#define INPUT_MAX_SOUGHT_BYTES 64 /* of each text below */

struct input {
    const struct token_table *tokens;
    const int32_t *ids;
    size_t n_ids;
};

/* Goes through the input. `take` gets what is ahead, terminated and cut at INPUT_MAX_SOUGHT_BYTES, and
 * returns where to go on, at least a byte further. */
void input_scan(const struct input *input, const char *(*take)(void *context, const char *text),
                void *context);
/* In any case. The text is not empty. */
bool input_contains(const struct input *input, struct slice text);
/* Whether the last number of an unfinished text is the start of one in a code; or without a number, whether
 * its letters are those that a code starts with. */
bool input_is_begun(const struct input *input, struct slice text);
/* Whether a text comes from the input's codes, and yet has numbers that are not in whole ones; zeros may
 * follow. It does if it shares a number of two digits or more with one, if both start with a letter as tags
 * do, or if the model was copying. */
bool input_is_altered(const struct input *input, struct slice text, bool was_copying);

#endif
