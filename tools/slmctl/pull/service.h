/* The installed service's directory of models, where the shipped configuration looks for model.gguf. */
#ifndef SLMCTL_PULL_SERVICE_H
#define SLMCTL_PULL_SERVICE_H

#include <stdbool.h>

#include "base/error.h"

#define SERVICE_DIRECTORY "/var/lib/slmd"

/* SLMD_STATE_DIR replaces the default, and may be empty. */
const char *service_directory(void);
/* Whether the directory exists, and this user may write to it. */
bool service_takes_models(void);
/* Before `path` is written: if it is in the directory, the service's user will be able to read it. */
void service_prepare(const char *path);
/* Links model.gguf to the model at `path` unless the service has one, and says what to do next. */
int service_offer(const char *path, struct error *err);

#endif
