/* How tasks are connected to topics. */
#ifndef SLMD_CONFIG_TASK_GRAPH_H
#define SLMD_CONFIG_TASK_GRAPH_H

#include "daemon/config/task.h"
#include "daemon/config/template.h"

/* Refuses tasks whose output could come back as their own input, by any way, and chooses the set's filters.
 */
int task_graph_connect(struct config *config, struct task_set *set, struct error *err);
/* Whether the task subscribes to the topic. The captures are those of its first filter that matches. */
bool task_match(const struct task *task, const char *topic, struct captures *captures);
/* Sets the values to those that a message's topic gives, which may be NULL. */
void task_topic_values(const struct task *task, const char *node, const char *topic,
                       struct template_values *values);
/* Fills in one of a task's topics. */
int task_fill_topic(const char *template, const struct template_values *values, char topic[TOPIC_SIZE],
                    struct error *err);

#endif
