/* Borrowed text with a length, and comparing and searching it. */
#ifndef SLM_BASE_SLICE_H
#define SLM_BASE_SLICE_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* Not terminated. */
struct slice {
    const char *text;
    size_t n_bytes;
};

/* The slice from `offset` on. */
static inline struct slice slice_from(struct slice slice, size_t offset)
{
    return (struct slice){ slice.text + offset, slice.n_bytes - offset };
}

static inline struct slice slice_of(const char *text)
{
    return (struct slice){ text, strlen(text) };
}

static inline bool slice_equals(struct slice a, struct slice b)
{
    return a.n_bytes == b.n_bytes && memcmp(a.text, b.text, a.n_bytes) == 0;
}

static inline bool slice_is(struct slice slice, const char *text)
{
    return slice_equals(slice, slice_of(text));
}

static inline bool slice_starts_with(struct slice slice, struct slice start)
{
    return start.n_bytes <= slice.n_bytes && memcmp(slice.text, start.text, start.n_bytes) == 0;
}

/* The offset of the first occurrence of `part`, or the slice's length. */
static inline size_t slice_find(struct slice slice, const char *part)
{
    const char *found = slice.n_bytes > 0 ? memmem(slice.text, slice.n_bytes, part, strlen(part)) : NULL;
    return found ? (size_t)(found - slice.text) : slice.n_bytes;
}

static inline bool slice_contains(struct slice slice, const char *part)
{
    return slice_find(slice, part) < slice.n_bytes;
}

#endif
