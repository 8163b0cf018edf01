/* Bringing a model into service, at the start and at a switch. On the worker's thread, with no job running.
 */
#ifndef SLMD_CORE_LOADING_H
#define SLMD_CORE_LOADING_H

#include "daemon/core/model_hash.h"
#include "daemon/core/reload.h"

/* Loads and warms the stage's open engine, and starts *hash. */
int loading_start(struct service *service, struct stage *stage, struct model_hash **hash, struct error *err);
/* Closes the engine, does the same for the reload's model, and ends the reload. If that model fails after
 * all, the earlier one comes back; this fails only if that does too. */
int loading_switch(struct reload *reload, struct model_hash **hash, struct error *err);
/* After either, once all that serving needs is allocated: sets PHASE_SERVING. */
void loading_finish(struct service *service);

#endif
