/* How tasks are connected to topics. */
#ifndef SLMD_TASKS_WIRING_H
#define SLMD_TASKS_WIRING_H

#include "daemon/tasks/filter.h"
#include "daemon/tasks/task.h"

/* Refuses tasks whose output could come back as their own input, by any way, and chooses the set's filters.
 */
int wiring_connect(struct config *config, struct task_set *set, struct error *err);
/* Whether the task subscribes to the topic. The captures are those of its first filter that matches. */
bool wiring_match(const struct task *task, const char *topic, struct captures *captures);
/* Where a task with `publish` sends the result for a message on that topic. */
int wiring_output_topic(const struct task *task, const char *node, const char *input_topic,
                        char topic[TOPIC_MAX_BYTES + 1], struct error *err);

#endif
