/* The model file's SHA-256, computed by a thread that yields to all others. */
#ifndef SLMD_CORE_MODEL_HASH_H
#define SLMD_CORE_MODEL_HASH_H

#include "daemon/core/model_watch.h"
#include "daemon/core/service.h"

struct model_hash;

/* Sets service->model_sha256 in its time; a failure is only logged. Borrows both until model_hash_stop. */
struct model_hash *model_hash_start(struct service *service, const struct model_watch *watch);
void model_hash_stop(struct model_hash *hash);

#endif
