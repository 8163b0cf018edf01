/* Choosing which jobs go from the backlog to the queue: each task in turn, and each of its topics in turn. So
 * one topic's flood delays another by a job or two. It belongs to the backlog's thread. */
#ifndef SLMD_CORE_DISPATCHER_H
#define SLMD_CORE_DISPATCHER_H

#include "daemon/core/core.h"
#include "daemon/store/store.h"

/* In the queue, or with a final that the broker has yet to acknowledge. */
#define DISPATCHER_MAX_JOBS (SIZING_MAX_JOBS(ENGINE_MAX_PARALLEL) + 64)

/* Zero it. */
struct dispatcher {
    size_t next_task;
    char *last_topics[TASKS_MAX];
    struct taken_job {
        int64_t number;
        uint64_t key; /* of its task and topic */
    } taken[DISPATCHER_MAX_JOBS];
    size_t n_taken;
    int64_t passed_over; /* a job whose turn it was, but which was too large just then; or 0 */
};

struct storage;

void dispatcher_close(struct dispatcher *dispatcher);
/* Until the queue wants no more. A job stays in the store, and is not chosen again. */
void dispatcher_fill(struct dispatcher *dispatcher, const struct storage *storage);
bool dispatcher_has_room(const struct dispatcher *dispatcher, const struct core *core);
void dispatcher_note_taken(struct dispatcher *dispatcher, int64_t number, uint64_t key);
/* The greatest number that is taken under that key, or 0. */
int64_t dispatcher_last_taken(const struct dispatcher *dispatcher, uint64_t key);
bool dispatcher_has_taken(const struct dispatcher *dispatcher, int64_t number);
/* When the job leaves the store, or its result goes back there. */
void dispatcher_forget(struct dispatcher *dispatcher, int64_t number);
/* Since it arrived. Across a reboot only the wall clock can tell, which may have been wrong. */
double job_age_ms(const struct job *job);

#endif
