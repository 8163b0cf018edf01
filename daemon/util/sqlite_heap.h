/* SQLite has one limit on its heap for the whole process, which all that use it add to. */
#ifndef SLMD_UTIL_SQLITE_HEAP_H
#define SLMD_UTIL_SQLITE_HEAP_H

#include <stdint.h>
#include <sys/types.h>

/* Raises the limit by what the memory plan has for a user, or lowers it again. At 0 there is none. */
void sqlite_heap_allow(int64_t n_bytes);
/* As fork, but the child may use SQLite: no other thread holds one of the locks that all connections share.
 */
pid_t sqlite_heap_fork(void);

#endif
