/* Borrowed text with a length, and comparing and searching it. */
#ifndef SLM_TEXT_SPAN_H
#define SLM_TEXT_SPAN_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* Not terminated. */
struct span {
    const char *text;
    size_t n_bytes;
};

/* The span from `offset` on. */
static inline struct span span_from(struct span span, size_t offset)
{
    return (struct span){ span.text + offset, span.n_bytes - offset };
}

static inline struct span span_of(const char *text)
{
    return (struct span){ text, strlen(text) };
}

static inline bool span_equals(struct span a, struct span b)
{
    return a.n_bytes == b.n_bytes && memcmp(a.text, b.text, a.n_bytes) == 0;
}

static inline bool span_is(struct span span, const char *text)
{
    return span_equals(span, span_of(text));
}

/* The offset of the first occurrence of `part`, or the span's length. */
static inline size_t span_find(struct span span, const char *part)
{
    const char *found = span.n_bytes > 0 ? memmem(span.text, span.n_bytes, part, strlen(part)) : NULL;
    return found ? (size_t)(found - span.text) : span.n_bytes;
}

static inline bool span_contains(struct span span, const char *part)
{
    return span_find(span, part) < span.n_bytes;
}

#endif
