/* How tasks are connected to topics. */
#ifndef SLMD_CONFIG_TASK_GRAPH_H
#define SLMD_CONFIG_TASK_GRAPH_H

#include "daemon/config/task.h"
#include "daemon/mqtt/topic.h"

/* Refuses tasks whose output could come back as their own input, by any way, and chooses the set's filters.
 */
int task_graph_connect(struct config *config, struct task_set *set, struct error *err);
/* Whether the task subscribes to the topic. The captures are those of its first filter that matches. */
bool task_match(const struct task *task, const char *topic, struct captures *captures);
/* Where a task with `publish` sends the result for a message on that topic. */
int task_output_topic(const struct task *task, const char *node, const char *input_topic,
                      char topic[TOPIC_MAX_BYTES + 1], struct error *err);

#endif
