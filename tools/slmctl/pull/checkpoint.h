/* Pulling a safetensors checkpoint and converting it. */
#ifndef SLMCTL_PULL_CHECKPOINT_H
#define SLMCTL_PULL_CHECKPOINT_H

#include "hub.h"

struct pull_target {
    const char *path, *type;
    const char *sha256;    /* that the GGUF file must have; or NULL */
    const char *directory; /* in which to keep the checkpoint; or NULL */
};

/* HUB_MISSING: the repository holds no safetensors weights. */
enum hub_outcome checkpoint_pull(struct hub *hub, struct hub_repo *repo, const struct pull_target *target,
                                 struct error *err);

#endif
