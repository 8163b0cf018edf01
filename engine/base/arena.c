/* Arenas, as anonymous mappings. */
#include "base/arena.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"

int arena_open(struct arena *arena, size_t n_bytes, struct error *err)
{
    n_bytes = max_size(n_bytes, 1);
    void *base = mmap(NULL, n_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return error_set(err, ERR_MEMORY, "cannot reserve %zu bytes: %s", n_bytes, strerror(errno));
    /* Huge pages only ever back whole 2 MiB ranges inside the mapping, so the plan still holds. */
    madvise(base, n_bytes, MADV_HUGEPAGE);
    *arena = (struct arena){ .base = base, .n_bytes = n_bytes };
    return 0;
}

void arena_close(struct arena *arena)
{
    if (arena->base)
        munmap(arena->base, arena->n_bytes);
    *arena = (struct arena){ 0 };
}

void *arena_take(struct arena *arena, size_t n_bytes)
{
    size_t offset = arena->used_bytes;
    arena->used_bytes += round_up(n_bytes, 64);
    if (!arena->base)
        return NULL;
    assert(arena->used_bytes <= arena->n_bytes);
    return arena->base + offset;
}
