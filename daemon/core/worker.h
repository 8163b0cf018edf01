/* The thread that owns the engine. */
#ifndef SLMD_CORE_WORKER_H
#define SLMD_CORE_WORKER_H

#include "daemon/core/runtime.h"

struct worker;

/* Starts the thread. It loads the model, serves until the daemon is stopped, gives every request left its
 * final, and sets PHASE_STOPPED. */
int worker_start(struct worker **out, struct core *core, struct runtime *runtime, struct error *err);
/* Waits for the thread to end, and frees the worker. */
void worker_join(struct worker *worker);

#endif
