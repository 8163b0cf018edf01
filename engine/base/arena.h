/* One mapping carved into buffers. A module writes its layout once, as calls of arena_take, and runs it on
 * a zeroed struct arena to learn the size for the memory plan, then on an opened one to get pointers. */
#ifndef SLM_BASE_ARENA_H
#define SLM_BASE_ARENA_H

#include <stddef.h>

#include "base/error.h"

struct arena {
    char *base; /* NULL while measuring */
    size_t n_bytes, used_bytes;
};

/* Reserves zeroed memory, which becomes resident only when written. */
int arena_open(struct arena *arena, size_t n_bytes, struct error *err);
void arena_close(struct arena *arena);
/* The next buffer, aligned to a cache line; NULL while measuring. */
void *arena_take(struct arena *arena, size_t n_bytes);

#endif
