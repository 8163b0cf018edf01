/* Keeping malloc's heap inside the plan. The daemon's own buffers are all reserved at start, but the
 * libraries allocate as they go. A resource limit makes whatever exceeds their allowance fail. */
#ifndef SLMD_UTIL_HEAP_H
#define SLMD_UTIL_HEAP_H

#include <stdbool.h>
#include <stddef.h>

struct heap_guard {
    size_t allowance_bytes; /* 0 until armed */
    size_t base_mapped_bytes, base_used_bytes;
};

/* Sets malloc and thread stacks up for a resident set that can be planned. Before threads start. */
void heap_init(void);
/* From now on the heap may grow by no more than the allowance. */
void heap_arm(struct heap_guard *guard, size_t allowance_bytes);
/* The limit also counts the stacks of new threads, so it is lifted while paho starts its own. */
void heap_lift(const struct heap_guard *guard);
void heap_enforce(const struct heap_guard *guard);
/* Whether so much is held that ordinary messages may find no room. */
bool heap_is_crowded(const struct heap_guard *guard);

#endif
