/* Keeping the backlog's store usable whatever the disk does. While the state directory fails, the jobs go to
 * a small store in memory, and they move back when it works again. A damaged database is set aside, and what
 * can be read of it is saved. When a store is full, history gives way first, and then the oldest jobs of the
 * busiest topic. It belongs to the backlog's thread. */
#ifndef SLMD_CORE_STORAGE_H
#define SLMD_CORE_STORAGE_H

#include "daemon/core/dispatcher.h"

struct storage {
    struct core *core;
    const char *directory; /* NULL if there is to be none */
    int lock_fd;           /* on that, against a second daemon; or -1 */
    struct store *store;   /* in use */
    bool is_on_disk;
    struct store *failed; /* the one on disk meanwhile, if its jobs can still be read; or NULL */
    int64_t last_copied;  /* of those */
    int64_t max_bytes;
    double retry_at_ms, loss_at_ms;
};

/* Fails only if there is no memory. Call storage_close whatever the outcome. */
int storage_open(struct storage *storage, struct core *core, struct error *err);
void storage_close(struct storage *storage);
/* After a failure, or that of a sync: goes on with another store, which lacks what was not committed. */
void storage_replace(struct storage *storage, const struct error *cause);
/* Removes what exceeds the size, but no job that is taken. */
void storage_make_room(struct storage *storage, const struct dispatcher *dispatcher);
/* Removes and counts it, and tells the cause in the log and for a while in the status. */
void storage_lose_job(struct storage *storage, const struct job *job, const char *cause);
/* About once a second, with all committed: follows the free space, and tries a failed directory again. */
void storage_check(struct storage *storage);
/* As store_next_job, but false while an older job of the topic has yet to come from the failed store. */
bool storage_next_job(const struct storage *storage, const char *task, const char *topic, int64_t after,
                      struct job *job);

#endif
