/* Arrays and strings double as they grow. */
#include "tools/slmctl/alloc.h"

#include <stdlib.h>

#include "tools/slmctl/cli.h"

void *alloc_check(void *allocated)
{
    if (allocated)
        return allocated;
    cli_remark("slmctl: out of memory");
    cli_exit(EXIT_FAILURE);
}

void *alloc_grow(void *items, size_t n_items, size_t item_bytes)
{
    bool is_full = (n_items & (n_items - 1)) == 0;
    return is_full ? alloc_check(reallocarray(items, n_items ? 2 * n_items : 1, item_bytes)) : items;
}

char *alloc_copy(struct slice text)
{
    return alloc_check(strndup(text.text, text.n_bytes));
}

void buffer_add(struct buffer *buffer, struct slice text)
{
    if (buffer->n_bytes + text.n_bytes >= buffer->capacity) {
        buffer->capacity = 2 * (buffer->n_bytes + text.n_bytes) + 64;
        buffer->text = alloc_check(realloc(buffer->text, buffer->capacity));
    }
    memcpy(buffer->text + buffer->n_bytes, text.text, text.n_bytes);
    buffer->n_bytes += text.n_bytes;
    buffer->text[buffer->n_bytes] = '\0';
}
