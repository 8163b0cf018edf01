/* The keys by which a task reads a plant's messages and shapes its results. */
#ifndef SLMD_CONFIG_TASK_IO_H
#define SLMD_CONFIG_TASK_IO_H

#include "daemon/config/task.h"

/* Checks those keys and the prompt against each other, and adds what follows from them. The filters must be
 * settled, and the task in its set, which frees it. */
int task_settle_io(struct config *config, struct task *task, struct error *err);

#endif
