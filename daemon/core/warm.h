/* Filling the prefix cache ahead of the requests. */
#ifndef SLMD_CORE_WARM_H
#define SLMD_CORE_WARM_H

#include "daemon/core/service.h"
#include "daemon/request/build.h"

/* The fixed prompts: the configured system prompt, and what each task puts before its payload. */
size_t warm_count_prompts(const struct translator *translator);
/* Computes one, unless the service is stopped meanwhile. One that the engine refuses is only logged, since a
 * request may bring its own. On the worker's thread, with no job running. */
void warm_prompt(struct service *service, struct translator *translator, size_t index);

#endif
