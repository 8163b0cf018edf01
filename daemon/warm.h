/* Filling the prefix cache before the first request. */
#ifndef SLMD_WARM_H
#define SLMD_WARM_H

#include "daemon/service.h"
#include "daemon/translator.h"

/* Computes the configured system prompt, unless the service is stopped meanwhile. One that the engine refuses
 * is only logged, since a request may bring its own. On the worker's thread, with no job running. */
void warm_system_prompt(struct service *service, struct engine *engine);
/* The same for what each task puts before its payload. */
void warm_tasks(struct service *service, struct translator *translator);

#endif
