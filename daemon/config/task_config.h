/* The `tasks` section of the configuration. */
#ifndef SLMD_CONFIG_TASK_CONFIG_H
#define SLMD_CONFIG_TASK_CONFIG_H

#include "daemon/config/yaml.h"

/* Reads r->tasks, which may be NULL, into the configuration's set. All else must have been read. */
int task_config_read(struct reader *r);

#endif
