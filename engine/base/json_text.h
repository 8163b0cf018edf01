/* JSON read in place, as devices write it: with NaN and Infinity, numbers of any length, raw control
 * characters in strings, and strings padded with \u0000. A value is a slice of the text, so a number keeps
 * its digits and nothing is allocated. */
#ifndef SLM_BASE_JSON_TEXT_H
#define SLM_BASE_JSON_TEXT_H

#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

/* Writes as snprintf does: n_bytes counts what did not fit too. It adds no terminator. */
struct writer {
    char *text;
    size_t capacity, n_bytes;
    bool is_in_string; /* all that is added is escaped for a JSON string */
};

void writer_add(struct writer *writer, struct slice text);
/* For at most 127 bytes. */
void writer_print(struct writer *writer, const char *fmt, ...) __attribute__((format(printf, 2, 3)));
/* Adds the text as a JSON string. */
void writer_quote(struct writer *writer, struct slice text);

/* Whether the text is one value. All the functions below take only such values, without blanks around them.
 */
int json_text_check(struct slice text, struct error *err);

static inline bool json_text_is_container(struct slice value)
{
    return value.text[0] == '{' || value.text[0] == '[';
}

/* Takes the next code point from the inside of a string, which is valid UTF-8. */
int32_t json_text_take_character(struct slice *rest);

struct json_cursor {
    struct slice rest;       /* at first the whole array or object */
    struct slice key, value; /* the key is a JSON string; in an array its text is NULL */
};

/* Moves on to the next element or member, if there is one. */
bool json_text_next(struct json_cursor *cursor);
/* The value at a path, which is a row of ".name", ".0", "[0]" and "['name']"; its text is NULL if there is
 * none. A name may hold dots and brackets itself, as the tags of PLCs do, so the longest one that exists is
 * taken. In an array, a name finds the last object whose member "name" it is. */
struct slice json_text_find(struct slice value, struct slice path);

/* Adds strict JSON on one line, with only the escapes that it needs, and null for NaN and Infinity. */
void json_text_write(struct writer *writer, struct slice value);
/* Takes any text. Adds it with a point after each integer of more than 64 bits that is a bound or a default
 * in a JSON Schema, or a seed, since Jansson refuses such integers. */
void json_text_widen_bounds(struct writer *writer, struct slice text);
/* Adds the value as it stands, but with only the escapes that it needs. */
void json_text_unescape(struct writer *writer, struct slice value);
/* Adds a string without its quotes and escapes, a number as it is written, and anything else as JSON. False
 * if a string has text on both sides of \u0000. */
bool json_text_write_plain(struct writer *writer, struct slice value);

#endif
