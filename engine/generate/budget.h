/* Fits the context and the KV pool into the memory limit, and makes the plan that shows it. */
#ifndef SLM_GENERATE_BUDGET_H
#define SLM_GENERATE_BUDGET_H

#include "generate/scheduler.h"

/* Sets setup->kv and, in `info`, the context, the pool, the plan and the limits. If nothing fits, they are
 * the smallest that the options allow. `options` has its defaults filled in, except for the context.
 * metadata_bytes is what the open GGUF file holds until the weights load. */
int budget_settle(const struct engine_options *options, uint64_t metadata_bytes,
                  struct scheduler_setup *setup, struct engine_info *info, struct error *err);

#endif
