/* Arrays and strings that grow, for slmctl's readers. Where memory runs out, the command says so and exits.
 */
#ifndef SLMCTL_ALLOC_H
#define SLMCTL_ALLOC_H

#include <stddef.h>

#include "base/slice.h"

/* Returns its argument, unless that is NULL. */
void *alloc_check(void *allocated) __attribute__((returns_nonnull));
/* Makes room for one more item in an array that only this function has allocated, or NULL. */
void *alloc_grow(void *items, size_t n_items, size_t item_bytes);
char *alloc_copy(struct slice text);

/* Zeroed, it is empty. The owner frees `text`. */
struct buffer {
    char *text; /* with a NUL after it, once something was added */
    size_t n_bytes, capacity;
};

void buffer_add(struct buffer *buffer, struct slice text);

static inline void buffer_put(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, slice_of(text));
}

static inline struct slice buffer_slice(const struct buffer *buffer)
{
    return (struct slice){ buffer->n_bytes ? buffer->text : "", buffer->n_bytes };
}

#endif
