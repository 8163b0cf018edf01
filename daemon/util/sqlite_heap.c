/* The sum of SQLite's allowances, and its global locks. */
#include "daemon/util/sqlite_heap.h"

#include <sched.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <unistd.h>

#define FIRST_LOCK SQLITE_MUTEX_STATIC_MAIN
#define LAST_LOCK SQLITE_MUTEX_STATIC_VFS3

void sqlite_heap_allow(int64_t n_bytes)
{
    static _Atomic int64_t total_bytes;
    /* An eighth is left for malloc's headers and gaps, which SQLite does not count. */
    int64_t limit_bytes = (total_bytes += n_bytes) / 8 * 7;
    sqlite3_hard_heap_limit64(limit_bytes);
    sqlite3_soft_heap_limit64(limit_bytes);
}

static void release_locks(int end)
{
    for (int id = FIRST_LOCK; id < end; id++)
        sqlite3_mutex_leave(sqlite3_mutex_alloc(id));
}

/* SQLite nests its locks in no stated order, so none is waited for while another is held. */
pid_t sqlite_heap_fork(void)
{
    for (int id = FIRST_LOCK; id <= LAST_LOCK;) {
        if (sqlite3_mutex_try(sqlite3_mutex_alloc(id)) == SQLITE_OK) {
            id++;
            continue;
        }
        release_locks(id);
        id = FIRST_LOCK;
        sched_yield();
    }
    pid_t child = fork();
    release_locks(LAST_LOCK + 1);
    return child;
}
