/* The database in the state directory: the jobs that wait, the history, and a few notes for the next start.
 * One thread at a time uses a store. Changes gather in a transaction until store_commit. A failure sticks:
 * changes then do nothing, and store_check tells the cause. Texts that a call gives out last until the next
 * call. */
#ifndef SLMD_STORE_STORE_H
#define SLMD_STORE_STORE_H

#include <stdint.h>
#include <string.h>

#include "base/error.h"
#include "base/slice.h"

#define STORE_FILE "state.db"
#define STORE_HEAP_BYTES (640 << 10) /* that SQLite takes for two open stores, beside their rows */

struct job {
    int64_t number; /* grows with the time of arrival */
    const char *task, *topic, *id;
    struct slice payload, item;
    bool clears;
    int64_t time_ms;       /* of its arrival, as Unix time */
    int64_t boot, boot_ms; /* the same by the machine's own clock, which nobody sets */
    int64_t away_ms;       /* that it may have waited at the broker before */
    int64_t expiry_ms;     /* that its sender gave it from then on, or -1 */
};

/* A result that waits for the broker is a job of this task, which no configuration can name. It has the
 * number, the id and the times of its own job, and its topic and payload are the message's. `clears` says
 * that it is retained. Its item is the name of its task, and after a NUL the topic for errors, if that is
 * another. */
#define STORE_RESULTS "/results"

static inline bool job_is_result(const struct job *job)
{
    return strcmp(job->task, STORE_RESULTS) == 0;
}

static inline const char *job_task(const struct job *job)
{
    return job_is_result(job) ? job->item.text : job->task;
}

/* How the broker named the message of a job. It does so again if it repeats the message. */
struct delivery {
    int64_t key;    /* the packet id, and some of the digest; 0 at QoS 0 */
    int64_t digest; /* of the job */
    bool is_repeat;
};

struct history_entry {
    int64_t time_ms, until_ms;
    const char *task, *id, *revision;
    const char *topic; /* NULL for a call by name */
    struct slice input, item;
    const char *kind; /* of the answer: "text", "json", "tool_calls", or the code of an error */
    struct slice answer;
    double certainty; /* negative if it has none */
    bool is_doubtful;
};

struct store;

/* NULL stands for a store in memory. Returns NULL only if there is no memory. One that cannot be written to
 * may still be read. */
struct store *store_open(const char *directory, bool is_read_only);
void store_close(struct store *store);
/* ERR_INVALID: the file is damaged. ERR_UNSUPPORTED: a later release wrote it. Else ERR_IO or ERR_MEMORY. */
int store_check(const struct store *store, struct error *err);
/* Forgets the failure, after the transaction has been rolled back. */
void store_forgive(struct store *store);
/* After a failure, rolls back. Else hands the changes to the kernel. They survive a power cut once store_sync
 * has followed. */
void store_commit(struct store *store);
/* Any thread may call this. */
int store_sync(const char *directory, struct error *err);
/* Renames a damaged file out of the way. Its store must be closed. */
void store_set_aside(const char *directory);
/* The store that has been set aside, to save what can be read. */
struct store *store_open_damaged(const char *directory);
/* Of the pages that hold rows. */
int64_t store_used_bytes(struct store *store);

/* A repeated delivery keeps the id that it had, and is not added while the first still waits; unless an
 * earlier one is to run again, which must not have the last word. */
void store_add_job(struct store *store, const struct job *job, const struct delivery *delivery);
/* In place of the job of that number. */
void store_keep_result(struct store *store, const struct job *result);
/* Both ends included. */
void store_remove_jobs(struct store *store, int64_t first, int64_t last);
/* Both go by the number of the delivery's job. */
int64_t store_last_delivery(struct store *store);
void store_forget_deliveries(struct store *store, int64_t last_number);
int64_t store_count_jobs(const struct store *store);
int64_t store_last_number(struct store *store);
/* The next in alphabetical order that has a job, or NULL. */
const char *store_next_task(struct store *store, const char *after);
const char *store_next_topic(struct store *store, const char *task, const char *after);
/* The oldest after that number: of a task's topic, or of all if `task` is NULL. */
bool store_next_job(struct store *store, const char *task, const char *topic, int64_t after, struct job *job);
bool store_find_job(struct store *store, int64_t number, struct job *job);
/* The oldest job of the topic that has the most, and their count; 0 if there is none. It reads every job's
 * key. */
int64_t store_find_busiest(struct store *store, struct job *job);
/* Copies the jobs after *last, oldest first, until `to` has max_bytes; moves *last along. It passes over what
 * is damaged. */
void store_copy_jobs(struct store *from, struct store *to, int64_t *last, int64_t max_bytes);

void store_add_history(struct store *store, const struct history_entry *entry);
/* Removes what has had its time, and for a task that is not NULL what is older than oldest_ms. */
void store_expire_history(struct store *store, int64_t now_ms, const char *task, int64_t oldest_ms);
/* Removes some of the oldest. False if there is none. */
bool store_shorten_history(struct store *store);
/* The oldest entry after *position, which starts at 0. `task` may be NULL. */
bool store_next_history(struct store *store, const char *task, int64_t since_ms, int64_t *position,
                        struct history_entry *entry);

void store_set_note(struct store *store, const char *name, const char *text);
/* "" if there is none. */
const char *store_note(struct store *store, const char *name);

#endif
