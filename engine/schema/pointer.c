/* Keeps the pointer up to date as brackets open and close and members pass. */
#include "schema/pointer.h"

#include <stdio.h>
#include <stdlib.h>

static void put(struct pointer *pointer, struct slice more)
{
    if (!shortest_append(&pointer->text, more))
        pointer->text.n_bytes += more.n_bytes;
}

/* In a key, \u stands only for a control character. */
static char unescape(const char *escape)
{
    static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
    const char *letter = strchr(letters, escape[1]);
    if (escape[1] == 'u')
        return (char)strtol((char[]){ escape[4], escape[5], '\0' }, NULL, 16);
    return (char)(letter ? meanings[letter - letters] : escape[1]);
}

static void follow_string(struct pointer *pointer, char byte)
{
    if (byte == '\\' || pointer->n_escape_bytes > 0) {
        pointer->escape[pointer->n_escape_bytes++] = byte;
        if (pointer->n_escape_bytes < 2 || (pointer->escape[1] == 'u' && pointer->n_escape_bytes < 6))
            return;
        pointer->n_escape_bytes = 0;
        byte = unescape(pointer->escape);
    } else if (byte == '"') {
        pointer->in_string = pointer->expects_key = false;
    }
    if (pointer->expects_key)
        put(pointer, byte == '~'   ? slice_of("~0")
                     : byte == '/' ? slice_of("~1")
                                   : (struct slice){ &byte, 1 });
}

/* Only a literal can be deeper than the levels, and no choice lies inside one. */
static void begin_member(struct pointer *pointer)
{
    if (pointer->depth > SCHEMA_MAX_DEPTH)
        return;
    char segment[24] = "/";
    pointer->text.n_bytes = pointer->levels[pointer->depth - 1].start;
    pointer->expects_key = !pointer->levels[pointer->depth - 1].is_array;
    if (!pointer->expects_key)
        snprintf(segment, sizeof segment, "/%zu", pointer->levels[pointer->depth - 1].index++);
    put(pointer, slice_of(segment));
}

static void open_level(struct pointer *pointer, bool is_array)
{
    if (pointer->depth < SCHEMA_MAX_DEPTH) {
        pointer->levels[pointer->depth].start = pointer->text.n_bytes;
        pointer->levels[pointer->depth].index = 0;
        pointer->levels[pointer->depth].is_array = is_array;
    }
    pointer->depth++;
    begin_member(pointer);
}

void pointer_follow(struct pointer *pointer, struct slice text)
{
    for (const char *byte = text.text; byte < text.text + text.n_bytes; byte++) {
        if (pointer->in_string) {
            follow_string(pointer, *byte);
        } else if (*byte == '"') {
            pointer->in_string = true;
        } else if (*byte == '[' || *byte == '{') {
            open_level(pointer, *byte == '[');
        } else if (*byte == ',') {
            begin_member(pointer);
        } else if (*byte == ']' || *byte == '}') {
            pointer->depth--;
            pointer->expects_key = false;
        }
    }
}
