/* The sum of SQLite's allowances. */
#include "daemon/util/sqlite_heap.h"

#include <sqlite3.h>
#include <stdatomic.h>

void sqlite_heap_allow(int64_t n_bytes)
{
    static _Atomic int64_t total_bytes;
    /* An eighth is left for malloc's headers and gaps, which SQLite does not count. */
    int64_t limit_bytes = (total_bytes += n_bytes) / 8 * 7;
    sqlite3_hard_heap_limit64(limit_bytes);
    sqlite3_soft_heap_limit64(limit_bytes);
}
