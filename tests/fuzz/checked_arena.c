/* In place of engine/base/arena.c, whose mappings AddressSanitizer cannot see into: arenas from malloc, with
 * a poisoned gap after each buffer. */
#include <assert.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/util.h"

#define ALIGNMENT 64

int arena_open(struct arena *arena, size_t n_bytes, struct error *err)
{
    void *base;
    n_bytes = max_size(n_bytes, 1);
    if (posix_memalign(&base, ALIGNMENT, n_bytes) != 0)
        return error_set(err, ERR_MEMORY, "cannot reserve %zu bytes", n_bytes);
    *arena = (struct arena){ .base = memset(base, 0, n_bytes), .n_bytes = n_bytes };
    return 0;
}

void arena_close(struct arena *arena)
{
    free(arena->base);
    *arena = (struct arena){ 0 };
}

void *arena_take(struct arena *arena, size_t n_bytes)
{
    size_t offset = arena->used_bytes, n_spanned_bytes = round_up(n_bytes, ALIGNMENT) + ALIGNMENT;
    arena->used_bytes += n_spanned_bytes;
    if (!arena->base)
        return NULL;
    assert(arena->used_bytes <= arena->n_bytes);
    ASAN_POISON_MEMORY_REGION(arena->base + offset + n_bytes, n_spanned_bytes - n_bytes);
    return arena->base + offset;
}
