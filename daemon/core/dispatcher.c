/* From rows of the store to requests in the queue. */
#include "daemon/core/dispatcher.h"

#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/queue.h"
#include "daemon/core/storage.h"
#include "daemon/util/system.h"

void dispatcher_close(struct dispatcher *dispatcher)
{
    for (size_t i = 0; i < TASKS_MAX; i++)
        free(dispatcher->last_topics[i]);
}

bool dispatcher_has_room(const struct dispatcher *dispatcher, const struct core *core)
{
    return dispatcher->n_taken < SIZING_MAX_JOBS((size_t)core->config.queue.n_parallel) + 64;
}

void dispatcher_note_taken(struct dispatcher *dispatcher, int64_t number, uint64_t key)
{
    dispatcher->taken[dispatcher->n_taken++] = (struct taken_job){ number, key };
}

bool dispatcher_has_taken(const struct dispatcher *dispatcher, int64_t number)
{
    for (size_t i = 0; i < dispatcher->n_taken; i++) {
        if (dispatcher->taken[i].number == number)
            return true;
    }
    return false;
}

void dispatcher_forget(struct dispatcher *dispatcher, int64_t number)
{
    for (size_t i = 0; i < dispatcher->n_taken; i++) {
        if (dispatcher->taken[i].number == number)
            dispatcher->taken[i] = dispatcher->taken[--dispatcher->n_taken];
    }
}

int64_t dispatcher_last_taken(const struct dispatcher *dispatcher, uint64_t key)
{
    int64_t last = 0;
    for (const struct taken_job *job = dispatcher->taken; job < dispatcher->taken + dispatcher->n_taken;
         job++)
        last = job->key == key && job->number > last ? job->number : last;
    return last;
}

double job_age_ms(const struct job *job)
{
    if (job->boot == system_boot_id())
        return (double)(system_boot_ms() - job->boot_ms);
    return fmax((double)(system_unix_ms() - job->time_ms), (double)system_boot_ms());
}

/* Alarms wait, commands do not: one from before a reboot is of unknown age, and so too old. */
static struct request describe(const struct job *job, const struct task *task, const struct config *config)
{
    struct request request = { .payload = job->payload,
                               .subscriber = task,
                               .topic = job->topic,
                               .item = job->item,
                               .clears = job->clears,
                               .job = job->number,
                               .route.via_pool = config->pool != NULL,
                               .priority = (int)task->settings.priority,
                               .arrival_ms = monotonic_ms() - job_age_ms(job) };
    route_set_task(&request.route, task);
    snprintf(request.route.id, sizeof request.route.id, "%s", job->id);
    double lifetime_ms = job->clears ? INFINITY : (double)task->max_age_ms; /* or a stale result would stay */
    if (task_is_command(task) && !job->clears) {
        request.away_ms = job->boot == system_boot_id() ? (double)job->away_ms : INFINITY;
        lifetime_ms = fmin(fmin(lifetime_ms, task_timeout_ms(task, config)) - request.away_ms,
                           job->expiry_ms < 0 ? INFINITY : (double)job->expiry_ms);
    }
    request.deadline_ms = request.arrival_ms + lifetime_ms;
    return request;
}

static bool take_from_topic(struct dispatcher *dispatcher, const struct storage *storage,
                            struct settings *settings, const struct task *task, const char *topic)
{
    uint64_t key = queue_topic_key(task, topic);
    struct job job;
    int64_t last = dispatcher_last_taken(dispatcher, key);
    if (!storage_next_job(storage, task->name, topic, last, &job))
        return false;
    struct request request = describe(&job, task, &settings->config);
    bool is_taken = queue_add_job(storage->core->queue, &request, settings);
    if (is_taken)
        dispatcher_note_taken(dispatcher, job.number, key);
    else if (last == 0 && dispatcher->passed_over == 0)
        dispatcher->passed_over = job.number;
    return is_taken;
}

/* It is tried before all others, or those of another topic could always take the room that it needs. */
static void take_passed_over(struct dispatcher *dispatcher, const struct storage *storage,
                             struct settings *settings)
{
    int64_t number = dispatcher->passed_over;
    struct job job;
    dispatcher->passed_over = 0;
    if (number == 0 || !store_find_job(storage->store, number, &job))
        return;
    const struct task *task = task_find(settings->config.tasks, job.task);
    char topic[TOPIC_SIZE];
    snprintf(topic, sizeof topic, "%s", job.topic);
    if (task && task->subscribe.n_items > 0 && !dispatcher_has_taken(dispatcher, number))
        take_from_topic(dispatcher, storage, settings, task, topic);
}

/* Tries the topics after the one that was served last, and then those up to it. A topic is passed over only
 * if it has a job taken, which bounds the tries; or if it waits for the failed store, and then there are few
 * topics. */
static bool take_from_task(struct dispatcher *dispatcher, const struct storage *storage,
                           struct settings *settings, size_t index)
{
    const struct task *task = &settings->config.tasks->tasks[index];
    if (task->subscribe.n_items == 0 || !queue_wants_job(storage->core->queue, task))
        return false;
    char **last = &dispatcher->last_topics[index], topic[TOPIC_SIZE];
    snprintf(topic, sizeof topic, "%s", *last ? *last : "");
    for (size_t n_tries = 0, n_ends = 0; n_ends < 2 && (n_tries <= dispatcher->n_taken || storage->failed);
         n_tries += topic[0] != '\0') {
        const char *next = store_next_topic(storage->store, task->name, topic);
        snprintf(topic, sizeof topic, "%s", next ? next : "");
        n_ends += !next;
        if (next && take_from_topic(dispatcher, storage, settings, task, topic)) {
            free(*last);
            *last = strdup(topic);
            return true;
        }
    }
    return false;
}

void dispatcher_fill(struct dispatcher *dispatcher, const struct storage *storage)
{
    struct core *core = storage->core;
    struct settings *settings = core_hold_settings(core);
    size_t n_tasks = settings->config.tasks->n_tasks;
    if (dispatcher_has_room(dispatcher, core))
        take_passed_over(dispatcher, storage, settings);
    for (size_t n_idle = 0; n_idle < n_tasks && dispatcher_has_room(dispatcher, core);) {
        size_t index = (dispatcher->next_task + n_idle++) % n_tasks;
        if (take_from_task(dispatcher, storage, settings, index)) {
            dispatcher->next_task = index + 1;
            n_idle = 0;
        }
    }
    settings_release(settings);
}
