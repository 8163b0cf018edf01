/* Finding a task. */
#include "daemon/config/task.h"

#include <string.h>

const struct task *task_find(const struct task_set *set, const char *name)
{
    for (size_t i = 0; i < set->n_tasks; i++) {
        if (strcmp(set->tasks[i].name, name) == 0)
            return &set->tasks[i];
    }
    return NULL;
}

static bool admits(const struct task *task, const char *client)
{
    bool found = task->is_public || !client;
    for (size_t i = 0; !found && i < task->clients.n_items; i++)
        found = strcmp(task->clients.items[i], client) == 0;
    return found;
}

const struct task *task_call(const struct task_set *set, const char *name, const char *client,
                             struct error *err)
{
    const struct task *task = task_find(set, name);
    if (task && admits(task, client))
        return task;
    if (task) {
        error_format(err, ERR_INVALID, "client %s is not among the clients of task %s", client, name);
        return NULL;
    }
    char names[320] = "";
    for (size_t i = 0, used = 0; i < set->n_tasks && used < sizeof names; i++) {
        if (admits(&set->tasks[i], client))
            used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "",
                                     set->tasks[i].name);
    }
    error_format(err, ERR_INVALID, "there is no task '%.128s'%s%s", name, *names ? "; there are: " : "",
                 names);
    return NULL;
}
