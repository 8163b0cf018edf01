/* Messages on their way to the broker, oldest first, within a fixed number of bytes. One at QoS 1 stays until
 * the broker has acknowledged it. Room for a request's replies is reserved before it is accepted, so that
 * they always fit. Any thread may call these, but only one takes entries out. */
#ifndef SLMD_CORE_OUTBOX_H
#define SLMD_CORE_OUTBOX_H

#include "base/slice.h"

#include <stdint.h>

enum entry_kind { ENTRY_TOKEN, ENTRY_FINAL, ENTRY_REPORT };
enum entry_state {
    ENTRY_WAITING,
    ENTRY_SENT,
    ENTRY_POSTPONED,
    ENTRY_TOO_LARGE,
    ENTRY_REFUSED,
    ENTRY_DIVERTED, /* a job's result that must wait behind a refused one */
    ENTRY_DONE,
};

struct outbox_entry {
    uint64_t id; /* counts from 1 */
    enum entry_kind kind;
    int qos;
    bool retained;
    bool is_kept; /* the backlog has it too */
    const char *topic;
    char *payload;            /* from malloc */
    struct slice correlation; /* its text may be NULL */
    /* Of a final, for the error that takes its place if the broker will not take it. `error_topic` is NULL
     * unless errors go elsewhere, and `task` unless it is the result of a job. */
    const char *request_id, *error_topic, *task;
    int64_t job;        /* that leaves the backlog when this is done; or 0 */
    double deadline_ms; /* after which it must not be sent; or 0 */
    int n_strikes;      /* connections that ended just after it was sent; the taker's to count */
};

struct core;

/* Wakes the main thread whenever there is something to take. NULL if there is no memory. */
struct outbox *outbox_new(struct core *core);
void outbox_free(struct outbox *outbox);
void outbox_set_size(struct outbox *outbox, size_t n_bytes);

/* Sets room aside, unless that would leave less than keep_bytes beside the room for refusals. */
bool outbox_reserve(struct outbox *outbox, size_t n_bytes, size_t keep_bytes);
void outbox_release(struct outbox *outbox, size_t n_bytes);
/* Takes the payload, which may be NULL, and copies the rest. Returns the id, or 0 if the payload is NULL or
 * there is no room for an entry that `must_fit` in what is not reserved. */
uint64_t outbox_add(struct outbox *outbox, const struct outbox_entry *entry, bool must_fit);

/* The oldest entry in that state, or NULL. It is valid until the next call, which frees those that are done.
 */
struct outbox_entry *outbox_first(struct outbox *outbox, enum entry_state state);
/* Does nothing to an entry that is gone, postponed or diverted. Later entries of the same topic are postponed
 * with it, and the results of alarms diverted if it is refused, though they were sent, so that the last on
 * each topic stays the last. */
void outbox_set_state(struct outbox *outbox, uint64_t id, enum entry_state state);
/* Makes it done, whatever its state. */
void outbox_end(struct outbox *outbox, uint64_t id);
/* Frees the entry, whose id and place the other takes. Else as outbox_add. */
bool outbox_replace(struct outbox *outbox, const struct outbox_entry *entry,
                    const struct outbox_entry *other);
/* What is postponed waits again. */
void outbox_resume(struct outbox *outbox);
/* After a lost connection: what was sent at QoS 1 waits again, and what was sent at QoS 0 is done. */
void outbox_rewind(struct outbox *outbox);
/* ENTRY_DONE for one that is gone. */
enum entry_state outbox_state(struct outbox *outbox, uint64_t id);

static inline bool outbox_holds(struct outbox *outbox, uint64_t id)
{
    return outbox_state(outbox, id) != ENTRY_DONE;
}

struct outbox_load {
    size_t n_bytes, n_reserved_bytes, n_finals;
};

struct outbox_load outbox_load(struct outbox *outbox);

#endif
