/* The thread that prepares the queue's requests, so that no search or long text holds up the streams. */
#ifndef SLMD_CORE_PREPARE_THREAD_H
#define SLMD_CORE_PREPARE_THREAD_H

#include "daemon/core/core.h"

struct prepare_thread;

/* It starts paused. */
int prepare_thread_start(struct prepare_thread **out, struct core *core, struct error *err);
void prepare_thread_stop(struct prepare_thread *thread);
/* Lets it take no further request, and returns whether it has none at hand. From then until it is resumed,
 * the preparers and the engine are the caller's alone. It wakes the worker when it is worth asking again. */
bool prepare_thread_pause(struct prepare_thread *thread);
void prepare_thread_resume(struct prepare_thread *thread);
/* Whether one request has held it for longer than any should. */
bool prepare_thread_is_stuck(struct prepare_thread *thread);

#endif
