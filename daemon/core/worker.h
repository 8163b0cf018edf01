/* The thread that owns the engine. */
#ifndef SLMD_CORE_WORKER_H
#define SLMD_CORE_WORKER_H

#include "daemon/core/service.h"
#include "daemon/core/stage.h"

struct worker;

/* Starts the thread. It loads the model, serves until the service is stopped, gives every request left its
 * final, and sets PHASE_STOPPED. */
int worker_start(struct worker **out, struct service *service, struct stage *stage, struct error *err);
/* Waits for the thread to end, and frees the worker. */
void worker_join(struct worker *worker);

#endif
