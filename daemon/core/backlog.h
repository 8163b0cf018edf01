/* The jobs of the tasks that subscribe, from their arrival until the broker has their results, and the
 * history. Other threads only hand in changes, and never wait for the disk. One thread applies them to the
 * store and feeds the queue, and another syncs, so one sync covers all that came during the one before. A
 * message is acknowledged only when its jobs are safe. Any thread may call these, unless it says otherwise.
 */
#ifndef SLMD_CORE_BACKLOG_H
#define SLMD_CORE_BACKLOG_H

#include "daemon/core/core.h"
#include "daemon/store/store.h"

#define BACKLOG_ORPHAN_MS 86400e3 /* for which a job waits for its task to be configured again */

/* Opens the state directory. Call backlog_close whatever the outcome. */
int backlog_open(struct backlog **out, struct core *core, struct error *err);
/* Before backlog_start: a note from an earlier run, or "". It lasts until the next call. */
const char *backlog_read_note(struct backlog *backlog, const char *name);
int backlog_start(struct backlog *backlog, struct error *err);
/* Stores what has been handed in, and waits for the disk. */
void backlog_close(struct backlog *backlog);

/* Copies the job, and sets its times and its number, which it returns. The rest is what the broker says of
 * its message. Only in a flood does it wait, for a few seconds at most. */
int64_t backlog_add_job(struct backlog *backlog, const struct job *job, uint16_t packet_id, bool is_repeat);
/* After the jobs of a message, if it has any. Sequences grow. */
void backlog_end_message(struct backlog *backlog, uint64_t sequence);
/* How far the arrivals have come. */
struct backlog_mark {
    int64_t number; /* of a job */
    uint64_t sequence;
};

/* Up to here messages may be acknowledged, and results published: a job that ran before it was stored would
 * come again under a new id. The main thread is woken when it grows. */
struct backlog_mark backlog_safe_mark(struct backlog *backlog);
/* Its result is delivered, or never will be. 0 stands for no job. */
void backlog_end_job(struct backlog *backlog, int64_t number);
/* Its result is refused, or must wait behind one that is; see kept_results.h. False if there is no room now.
 */
struct outbox_entry;
bool backlog_keep_result(struct backlog *backlog, const struct outbox_entry *result);
/* Whether results for that topic may be kept. */
bool backlog_keeps_results(struct backlog *backlog, const char *topic);
/* The job came to nothing, for a cause that is not in its input. Only the latest such jobs are remembered. */
void backlog_note_unanswered(struct backlog *backlog, int64_t number);
bool backlog_is_unanswered(struct backlog *backlog, int64_t number);
/* The same for one that does not even get an error. */
void backlog_count_loss(struct backlog *backlog, const char *task, int64_t number);
void backlog_add_history(struct backlog *backlog, const struct history_entry *entry);
void backlog_write_note(struct backlog *backlog, const char *name, const char *text);
/* When the queue may have room for another job, or the settings are new. */
void backlog_wake(struct backlog *backlog);
/* Whether its jobs outlive the daemon. */
bool backlog_is_on_disk(struct backlog *backlog);
/* If they do not, and the queue is closed: waits a moment for each to be told so. */
void backlog_drain(struct backlog *backlog);

#endif
